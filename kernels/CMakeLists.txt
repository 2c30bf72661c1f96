# The mathematics. Configures on its own: cmake -S kernels -B build/kernels-only
cmake_minimum_required(VERSION 3.25)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(CalibrantKernels LANGUAGES CXX)
  include(../cmake/Toolchain.cmake)
endif()

find_package(absl REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(Threads REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# What clients need too: tensors, and descriptions of windows and recipes.
add_library(calibrant_types
  ranges/recipe.cc
  summary/window_spec.cc
  tensor/shape.cc
  tensor/tensor.cc)
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH root)
target_include_directories(calibrant_types PUBLIC $<BUILD_INTERFACE:${root}>)
target_compile_features(calibrant_types PUBLIC cxx_std_20)
target_link_libraries(calibrant_types PUBLIC absl::status absl::statusor fmt::fmt)

# What it takes to summarize beside the data.
add_library(calibrant_cpu
  cpu/cpu_backend.cc
  cpu/simd.cc
  cpu/summarizer.cc
  ranges/conventions.cc
  summary/encoding.cc
  summary/summary.cc
  tensor/selection.cc)
target_include_directories(calibrant_cpu SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(calibrant_cpu PUBLIC calibrant_types hwy::hwy Threads::Threads)

add_library(calibrant_kernels
  cpu/reference_backend.cc
  cuda/queue_backend.cc
  ops/rearrange.cc
  ops/select.cc
  ranges/distribution.cc
  ranges/entropy.cc
  ranges/least_loss.cc
  ranges/percentile.cc
  ranges/range.cc
  self_check.cc
  summary/digest.cc
  summary/drift.cc
  summary/window.cc)
target_link_libraries(calibrant_kernels PUBLIC calibrant_cpu)

if(CMAKE_CUDA_COMPILER AND CALIBRANT_CUDA)
  find_package(CUDAToolkit REQUIRED)
  add_library(calibrant_launch cuda/launch/launch.cu)
  target_include_directories(calibrant_launch PRIVATE ${root})
  # The static runtime loads the driver when it is first used, if there is one.
  target_link_libraries(calibrant_launch PUBLIC CUDA::cudart_static)
  target_sources(calibrant_kernels PRIVATE cuda/launch/stream_queue.cc)
  target_link_libraries(calibrant_kernels PRIVATE calibrant_launch)
else()
  target_sources(calibrant_kernels PRIVATE cuda/launch/without_cuda.cc)
endif()
