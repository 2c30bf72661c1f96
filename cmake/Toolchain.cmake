# Compilers and their flags, for the whole project and for kernels/ alone.

option(CALIBRANT_CUDA "Compile the CUDA kernels if nvcc is found" ON)
option(CALIBRANT_WERROR "Treat warnings as errors" $ENV{CALIBRANT_WERROR})
set(CALIBRANT_SANITIZE "" CACHE STRING "The value of -fsanitize=, if any")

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
set(cuda_flags --fmad=false -Xptxas=--warn-on-spills)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC 12 raises these falsely, inside std::string and std::optional.
  list(APPEND cxx_flags -Wno-restrict -Wno-maybe-uninitialized)
endif()
if(CALIBRANT_WERROR)
  list(APPEND cxx_flags -Werror)
  list(APPEND cuda_flags -Werror=all-warnings)
endif()
if(CALIBRANT_SANITIZE)
  list(APPEND cxx_flags -fsanitize=${CALIBRANT_SANITIZE} -fno-sanitize-recover=all
       -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${CALIBRANT_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_flags}>"
                    "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")

if(CALIBRANT_CUDA)
  find_program(CALIBRANT_NVCC nvcc HINTS ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(CALIBRANT_CUDA AND CALIBRANT_NVCC)
  execute_process(COMMAND ${CALIBRANT_NVCC} --version OUTPUT_VARIABLE nvcc_version)
  if(nvcc_version MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 12)
    set(CMAKE_CUDA_COMPILER ${CALIBRANT_NVCC})
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
      # Machine code for Turing, Ampere, Ada and Hopper, and PTX for what follows.
      set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
    endif()
    set(CMAKE_CUDA_STANDARD 20)
    set(CMAKE_CUDA_EXTENSIONS OFF)
    enable_language(CUDA)
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows it from 3.25.2.
  else()
    message(WARNING "${CALIBRANT_NVCC} is older than CUDA 12 and has no C++20: building without CUDA")
  endif()
endif()

find_program(CALIBRANT_CCACHE ccache)
if(CALIBRANT_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CALIBRANT_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CALIBRANT_CCACHE})
endif()
