// Getting a batch's summary off the GPU while its program goes on.
#pragma once

#include <future>
#include <string>

#include "common/batch_view.h"

namespace calibrant {

// An encoded summary, as Accumulator::Encoded gives it, or DataLoss if the GPU has failed.
using FutureSummary = std::shared_future<absl::StatusOr<std::string>>;

// Queues the batch's kernel, with the errors of Accumulator::Add. One thread of the process then
// waits for the GPU, drains the summary and encodes it. Thread-safe.
absl::StatusOr<FutureSummary> SummarizeInBackground(const CudaBatchView& batch,
                                                    const Settings& settings);

}  // namespace calibrant
