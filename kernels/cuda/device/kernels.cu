// The kernels' entry points. nvcc makes a fatbin of this file, which the library embeds. The tests'
// stand-in driver compiles it as C++, with a CALIBRANT_DEFINE_KERNEL of its own.
#include "kernels/cuda/device/blocks.cuh"
#include "kernels/cuda/device/drain.cuh"
#include "kernels/cuda/device/kernel_list.h"
#include "kernels/cuda/device/quantize.cuh"
#include "kernels/cuda/device/summarize_any.cuh"
#include "kernels/cuda/device/summarize_columns.cuh"
#include "kernels/cuda/device/summarize_runs.cuh"

#ifdef __CUDACC__
#define CALIBRANT_DEFINE_KERNEL(name, Arguments, blocks, ...)         \
  extern "C" __global__ void __launch_bounds__(kBlockThreads, blocks) \
      name(const __grid_constant__ Arguments arguments) {             \
    __VA_ARGS__(arguments);                                           \
  }
#endif

namespace calibrant::cuda {

CALIBRANT_KERNELS(CALIBRANT_DEFINE_KERNEL)

}  // namespace calibrant::cuda
