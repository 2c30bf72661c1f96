find_package(benchmark REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(kernels_bench kernels_bench.cc plain_read.cc)
target_link_libraries(kernels_bench PRIVATE calibrant_kernels benchmark::benchmark)

add_executable(ranges_bench ranges_bench.cc)
target_link_libraries(ranges_bench PRIVATE calibrant_kernels benchmark::benchmark)
