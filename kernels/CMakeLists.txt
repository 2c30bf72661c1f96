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
  backend.cc
  blocks/plan.cc
  cpu/block_quantizer.cc
  cpu/cpu_backend.cc
  cpu/simd.cc
  cpu/summarizer.cc
  ranges/conventions.cc
  summary/encoding.cc
  summary/summary.cc
  tensor/selection.cc)
# Highway has this file include itself, once for each instruction set.
set_source_files_properties(cpu/simd.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(calibrant_cpu SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(calibrant_cpu PUBLIC calibrant_types hwy::hwy Threads::Threads)

# The same on a GPU. It links no CUDA library, and builds without the toolkit too.
add_library(calibrant_cuda
  cpu/reference_backend.cc
  cuda/blocks.cc
  cuda/context.cc
  cuda/cuda_backend.cc
  cuda/device_accumulator.cc
  cuda/driver.cc
  cuda/gpu.cc
  cuda/image.cc
  cuda/lanes.cc
  cuda/memory_pool.cc
  cuda/quantize.cc
  cuda/summary_plan.cc
  self_check.cc)
target_link_libraries(calibrant_cuda PUBLIC calibrant_cpu PRIVATE absl::strings ${CMAKE_DL_LIBS})
if(CALIBRANT_CUDA_VERSION)
  include(${root}/cmake/Fatbin.cmake)
endif()

add_library(calibrant_kernels
  ops/rearrange.cc
  ops/select.cc
  quantize/codes.cc
  quantize/quantization.cc
  quantize/trials.cc
  ranges/distribution.cc
  ranges/entropy.cc
  ranges/least_loss.cc
  ranges/percentile.cc
  ranges/piles.cc
  ranges/range.cc
  statistics/drift.cc
  statistics/moment_fit.cc
  statistics/quantiles.cc
  summary/digest.cc
  summary/window.cc)
target_link_libraries(calibrant_kernels PUBLIC calibrant_cuda)
