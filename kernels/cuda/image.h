// The compiled kernels, embedded in the program.
#pragma once

namespace calibrant::cuda {

struct Image {
  const void* data;  // For cuModuleLoadData.
  bool has_kernels;  // A build without nvcc has an empty module.
  int cuda_version;  // The major version of the nvcc that made it.
};

extern const Image kImage;

}  // namespace calibrant::cuda
