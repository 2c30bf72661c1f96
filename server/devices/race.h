// Finds out for which batches a GPU is faster than the CPU, and uses it for those.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "kernels/backend.h"

namespace calibrant {

// The seconds that a back end takes over a float32 batch of one channel.
using BatchTimer = std::function<absl::StatusOr<double>(Backend&, const BatchSpec&)>;

// The best of a few runs on made-up values, which arrive in parts as they do in the server.
absl::StatusOr<double> TimeBatch(Backend& backend, const BatchSpec& spec);

// The least sizes of batch, in bytes, from which the GPU wins. None if it does not.
struct GpuWins {
  std::optional<int64_t> summarizing;
  std::optional<int64_t> quantizing;
  std::string figures;  // Both speeds at the largest size, for the log.

  // Says what each processor will do, and why.
  std::string ToString() const;
};

// A batch has to cross the bus and wait for a kernel, so a GPU loses at small sizes, and beside a
// fast CPU perhaps at all.
absl::StatusOr<GpuWins> Race(Backend& gpu, Backend& cpu, const BatchTimer& time);

// Gives each batch to the back end that wins at its size. It has the GPU's name.
std::unique_ptr<Backend> NewFasterOfTwo(std::unique_ptr<Backend> gpu, std::unique_ptr<Backend> cpu,
                                        const GpuWins& wins);

}  // namespace calibrant
