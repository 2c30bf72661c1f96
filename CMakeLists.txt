cmake_minimum_required(VERSION 3.25)
project(Calibrant VERSION 0.1.0 LANGUAGES C CXX)

option(CALIBRANT_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
# For builds that only run tests or the demo, which would gain less time than the compiler spends.
option(CALIBRANT_QUICK "Optimize nothing but the kernels" OFF)

include(cmake/Toolchain.cmake)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Libraries that the system lacks, such as a current gRPC. They are installed with the programs.
set(CALIBRANT_BUNDLED_LIBRARIES "" CACHE PATH "The directory that they come from, if any")
if(CALIBRANT_BUNDLED_LIBRARIES)
  # It also has the newer C++ runtime that they need. Unlike a RUNPATH, an RPATH holds for the
  # system's libraries too, so that all share that one runtime.
  link_directories(${CALIBRANT_BUNDLED_LIBRARIES})
  add_link_options(LINKER:--disable-new-dtags)
endif()

find_package(absl REQUIRED)
find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

add_subdirectory(kernels)
if(CALIBRANT_QUICK)
  add_compile_options(-O0)
endif()
add_subdirectory(protos)
add_subdirectory(common)
add_subdirectory(server)
add_subdirectory(client/cpp)
add_subdirectory(client/cli)
add_subdirectory(examples/demo)
include(cmake/Install.cmake)
include(cmake/Package.cmake)

if(CALIBRANT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
