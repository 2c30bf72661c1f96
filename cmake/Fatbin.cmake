# Compiles the CUDA kernels into a fatbin, and has kernels/cuda/image.cc embed it.

set(architectures 75 80 90 100 120)
if(DEFINED ENV{CALIBRANT_CUDA_ARCHITECTURES})
  set(architectures $ENV{CALIBRANT_CUDA_ARCHITECTURES})
endif()
set(CALIBRANT_CUDA_ARCHITECTURES ${architectures}
    CACHE STRING "The GPUs to make machine code for, as far as nvcc knows them")

# Machine code serves its own generation. The driver compiles the PTX for later ones.
execute_process(COMMAND ${CALIBRANT_NVCC} --list-gpu-code OUTPUT_VARIABLE known)
set(targets "")
foreach(architecture IN LISTS CALIBRANT_CUDA_ARCHITECTURES)
  if(known MATCHES "sm_${architecture}\n")
    list(APPEND targets -gencode=arch=compute_${architecture},code=sm_${architecture})
    set(newest ${architecture})
  endif()
endforeach()
list(APPEND targets -gencode=arch=compute_${newest},code=compute_${newest})

# It is not compressed, since an older driver cannot read a newer nvcc's compression.
set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
add_custom_command(
  OUTPUT ${fatbin}
  COMMAND ${CALIBRANT_NVCC} ${CALIBRANT_NVCC_FLAGS} ${targets} --threads=0 --fatbin --no-compress
          -I${root} -MD -MF ${fatbin}.d -o ${fatbin} ${root}/kernels/cuda/device/kernels.cu
  DEPFILE ${fatbin}.d
  COMMENT "Compiling the CUDA kernels"
  VERBATIM)
set_source_files_properties(cuda/image.cc PROPERTIES
  COMPILE_DEFINITIONS "CALIBRANT_FATBIN=\"${fatbin}\";CALIBRANT_CUDA_VERSION=${CALIBRANT_CUDA_VERSION}"
  OBJECT_DEPENDS ${fatbin})
