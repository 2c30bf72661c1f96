find_package(benchmark REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(kernels_bench kernels_bench.cc plain_read.cc)
set_source_files_properties(plain_read.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(kernels_bench PRIVATE calibrant_kernels benchmark::benchmark)

add_executable(blocks_bench blocks_bench.cc)
target_link_libraries(blocks_bench PRIVATE calibrant_kernels benchmark::benchmark)

add_executable(ranges_bench ranges_bench.cc)
target_link_libraries(ranges_bench PRIVATE calibrant_kernels benchmark::benchmark)

add_executable(idle_server idle_server.cc)
target_link_libraries(idle_server PRIVATE calibrant_types absl::synchronization ${CALIBRANT_GRPC_LIBRARY})

add_executable(wire_bench wire_bench.cc)
target_link_libraries(wire_bench PRIVATE calibrant_client calibrant_common ${CALIBRANT_GRPC_LIBRARY})

add_executable(load load.cc)
target_link_libraries(load PRIVATE calibrant_client)

add_executable(host_work_bench host_work_bench.cc)
target_link_libraries(host_work_bench PRIVATE calibrant_common)
add_dependencies(host_work_bench stand_in)

# CUB is slow to compile, so this is built only when it is asked for.
if(CALIBRANT_CUDA_VERSION)
  find_package(CUDAToolkit REQUIRED)
  add_custom_command(
    OUTPUT cub_peers.o
    COMMAND ${CALIBRANT_NVCC} -std=c++20 -O2 -I${PROJECT_SOURCE_DIR} -Xcompiler=-fPIC
            -gencode=arch=compute_75,code=compute_75 -gencode=arch=compute_90,code=sm_90
            -c ${CMAKE_CURRENT_SOURCE_DIR}/cub_peers.cu -o cub_peers.o
    DEPENDS cub_peers.cu cub_peers.h
    VERBATIM)
  add_executable(cuda_bench EXCLUDE_FROM_ALL cuda_bench.cc cub_peers.o)
  target_link_libraries(cuda_bench PRIVATE calibrant_cuda CUDA::cudart_static)
endif()
