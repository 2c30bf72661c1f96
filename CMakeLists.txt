cmake_minimum_required(VERSION 3.25)
project(Calibrant VERSION 0.1.0 LANGUAGES C CXX)

option(CALIBRANT_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})

include(cmake/Toolchain.cmake)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_package(absl REQUIRED)
find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

add_subdirectory(kernels)
add_subdirectory(protos)
add_subdirectory(common)
add_subdirectory(server)
add_subdirectory(client/cpp)
add_subdirectory(client/cli)
include(cmake/Install.cmake)
include(cmake/Package.cmake)

if(CALIBRANT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
