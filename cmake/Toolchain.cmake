# Compilers and their flags, for the whole project and for kernels/ alone.

option(CALIBRANT_CUDA "Compile the CUDA kernels if nvcc is found" ON)
option(CALIBRANT_WERROR "Treat warnings as errors" $ENV{CALIBRANT_WERROR})
set(CALIBRANT_SANITIZE "" CACHE STRING "The value of -fsanitize=, if any")

# Most of a file's compile time goes into the libraries' headers, so its neighbours share that work.
option(CMAKE_UNITY_BUILD "Compile several files of a target as one unit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16 CACHE STRING "How many files, or 0 for all")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Quantizers must round after every operation, so nothing may be fused.
set(cxx_flags -ffp-contract=off -Wall -Wextra -Wno-missing-field-initializers)
# No object names the checkout, so checkouts in different places share the compiler's cache.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH checkout)
list(APPEND cxx_flags -fmacro-prefix-map=${checkout}/=)
set(CALIBRANT_NVCC_FLAGS -std=c++20 --expt-relaxed-constexpr --fmad=false)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC 12 raises these falsely, inside std::string and std::optional.
  list(APPEND cxx_flags -Wno-restrict -Wno-maybe-uninitialized)
endif()
if(CALIBRANT_WERROR)
  list(APPEND cxx_flags -Werror)
  list(APPEND CALIBRANT_NVCC_FLAGS -Werror=all-warnings)
endif()
if(CALIBRANT_SANITIZE)
  list(APPEND cxx_flags -fsanitize=${CALIBRANT_SANITIZE} -fno-sanitize-recover=all
       -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${CALIBRANT_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_flags}>")

# Sets CALIBRANT_CUDA_VERSION to nvcc's major version, if there is an nvcc that will do.
if(CALIBRANT_CUDA)
  find_program(CALIBRANT_NVCC nvcc HINTS ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(CALIBRANT_NVCC)
    execute_process(COMMAND ${CALIBRANT_NVCC} --version OUTPUT_VARIABLE nvcc_version)
  endif()
  if(nvcc_version MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 12)
    set(CALIBRANT_CUDA_VERSION ${CMAKE_MATCH_1})
  else()
    message(WARNING "There is no nvcc of CUDA 12 or later, so this build leaves out the GPU "
                    "kernels. The server will use the CPU, and the SDKs will copy CUDA tensors to "
                    "the host.")
  endif()
endif()

find_program(CALIBRANT_CCACHE ccache)
if(CALIBRANT_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CALIBRANT_CCACHE})
endif()
