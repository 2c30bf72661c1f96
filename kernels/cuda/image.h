// The compiled kernels, embedded in the program.
#pragma once

namespace calibrant::cuda {

struct Image {
  const void* data;  // For cuModuleLoadData.
  int cuda_version;  // The major version of the nvcc that made it, or 0 for an empty module.
};

extern const Image kImage;

}  // namespace calibrant::cuda
