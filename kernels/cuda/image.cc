#include "kernels/cuda/image.h"

#ifdef CALIBRANT_FATBIN

asm(".pushsection .rodata\n"
    ".balign 16\n"
    "calibrant_fatbin:\n"
    ".incbin \"" CALIBRANT_FATBIN
    "\"\n"
    ".popsection");
// NOLINTNEXTLINE(readability-identifier-naming): the label above.
extern "C" __attribute__((visibility("hidden"))) const char calibrant_fatbin[];

const calibrant::cuda::Image calibrant::cuda::kImage = {calibrant_fatbin, CALIBRANT_CUDA_VERSION};

#else

const calibrant::cuda::Image calibrant::cuda::kImage = {
    ".version 7.0\n.target sm_75\n.address_size 64\n", 0};

#endif
