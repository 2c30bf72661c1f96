// What tests can ask of the stand-in driver, beside NVIDIA's functions. They find these with dlsym
// or ctypes.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

// Makes the call of `symbol` after the next `skipped` ones return `error`, once.
void StandInFail(const char* symbol, int error, int skipped);

// While `error` is not zero, every call in a context returns it, as after a kernel's fault.
void StandInBreak(int error);

// While true, kernels that quantize do nothing, as on a GPU that computes wrongly.
void StandInMiscompute(bool wrong);

// How often the calling thread has called `symbol`.
int64_t StandInCalls(const char* symbol);

// How many bytes have been copied from a GPU to the host.
int64_t StandInDownloadedBytes();

// While true, work is accepted and never done. A benchmark can then time the host alone.
void StandInDropWork(bool drop);

// Has existing memory count as that of GPU `ordinal`, or with -1 as host memory again.
void StandInAdopt(const void* data, size_t bytes, int ordinal);
}
