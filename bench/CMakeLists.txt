find_package(benchmark REQUIRED)

add_executable(kernels_bench kernels_bench.cc plain_read.cc)
target_link_libraries(kernels_bench PRIVATE calibrant_kernels benchmark::benchmark)
set_target_properties(kernels_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
