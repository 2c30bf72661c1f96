# What the wheel holds beside its sources: the native module, and the messages of calibrant.v1.
# pyproject.toml configures this directory on its own.
cmake_minimum_required(VERSION 3.25)
project(CalibrantPython LANGUAGES CXX)

file(REAL_PATH ${PROJECT_SOURCE_DIR}/../.. root)
include(${root}/cmake/Toolchain.cmake)

find_package(absl QUIET)
find_package(fmt QUIET)
find_package(hwy QUIET)
find_package(nlohmann_json QUIET)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
find_program(PROTOC protoc)
find_package(Python COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT (absl_FOUND AND fmt_FOUND AND hwy_FOUND AND nlohmann_json_FOUND AND XXHASH_INCLUDE_DIR
        AND PROTOC AND Python_FOUND))
  message(FATAL_ERROR "Building calibrant from source needs these, or the likes of them:\n"
          "  apt-get install g++ libabsl-dev libfmt-dev libhwy-dev libxxhash-dev "
          "nlohmann-json3-dev protobuf-compiler python3-dev")
endif()
find_package(nanobind CONFIG REQUIRED)
add_subdirectory(${root}/kernels kernels EXCLUDE_FROM_ALL)

# With nanobind's own runtime in a package apart, the module needs only Python's stable ABI.
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE
  BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend STABLE_ABI_VERSION 3.11
  native/conversions.cc
  native/cuda.cc
  native/fake_quantize.cc
  native/module.cc
  native/stats.cc
  ${root}/common/accumulator.cc
  ${root}/common/answers.cc
  ${root}/common/background_drain.cc
  ${root}/common/batch_view.cc
  ${root}/common/description.cc
  ${root}/common/fake_quantize.cc
  ${root}/common/gpu_summary.cc
  ${root}/common/incident.cc
  ${root}/common/json.cc
  ${root}/common/name.cc
  ${root}/common/settings.cc
  ${root}/common/stats_table.cc
  ${root}/common/trace.cc)
target_link_libraries(_native PRIVATE calibrant_kernels nlohmann_json::nlohmann_json)
# The frameworks bring C++ libraries of their own, and must not meet ours.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
install(TARGETS _native LIBRARY DESTINATION calibrant)

file(GLOB protos CONFIGURE_DEPENDS ${root}/protos/calibrant/v1/*.proto)
set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/calibrant/v1/__init__.py
  COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
  COMMAND ${PROTOC} -I${root}/protos --python_out=${generated} --pyi_out=${generated} ${protos}
  COMMAND ${CMAKE_COMMAND} -E touch ${generated}/calibrant/v1/__init__.py
  DEPENDS ${protos})
add_custom_target(messages ALL DEPENDS ${generated}/calibrant/v1/__init__.py)
install(DIRECTORY ${generated}/calibrant DESTINATION .)
