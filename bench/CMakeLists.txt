find_package(benchmark REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(kernels_bench kernels_bench.cc plain_read.cc)
target_link_libraries(kernels_bench PRIVATE calibrant_kernels benchmark::benchmark)

add_executable(ranges_bench ranges_bench.cc)
target_link_libraries(ranges_bench PRIVATE calibrant_kernels benchmark::benchmark)

add_executable(idle_server idle_server.cc)
target_link_libraries(idle_server PRIVATE calibrant_types absl::synchronization PkgConfig::grpcpp)

add_executable(wire_bench wire_bench.cc)
target_link_libraries(wire_bench PRIVATE calibrant_client calibrant_common PkgConfig::grpcpp)

add_executable(load load.cc)
target_link_libraries(load PRIVATE calibrant_client)
