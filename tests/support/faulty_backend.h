// A back end that does the reference's work, and then spoils it.
#pragma once

#include <cstdint>
#include <memory>

#include "kernels/base/status.h"
#include "kernels/cpu/reference_backend.h"

namespace calibrant {

class FaultyBackend final : public Backend {
 public:
  enum class Fault { kNone, kError, kMean, kHistogram, kOutput, kGradient, kBlocks };

  explicit FaultyBackend(Fault fault) : fault_(fault) {}

  std::string device() const override { return "cuda:0"; }
  std::string description() const override { return "faulty"; }

  absl::Status Summarize(const Slice& slice, const Filter& filter, Summary& summary) override {
    RETURN_IF_ERROR(reference_->Summarize(slice, filter, summary));
    if (fault_ == Fault::kMean) summary.channels[0].mean += 1;
    if (fault_ == Fault::kHistogram && !summary.histograms.empty()) summary.histograms[0].Add(5);
    return fault_ == Fault::kError ? Internal("the device fell over") : absl::OkStatus();
  }

  absl::Status FakeQuantize(const Slice& slice, std::span<const Grid> grids, void* out) override {
    RETURN_IF_ERROR(reference_->FakeQuantize(slice, grids, out));
    if (fault_ == Fault::kOutput) static_cast<uint8_t*>(out)[8] ^= 1;
    return absl::OkStatus();
  }

  absl::Status Gradient(const Slice& slice, const void* upstream, std::span<const Grid> grids,
                        void* out, std::span<RangeGradient> ranges) override {
    RETURN_IF_ERROR(reference_->Gradient(slice, upstream, grids, out, ranges));
    if (fault_ == Fault::kGradient) ranges.back().max += 1;
    return absl::OkStatus();
  }

  absl::Status QuantizeBlocks(const BlockJob& job) override {
    RETURN_IF_ERROR(reference_->QuantizeBlocks(job));
    if (fault_ == Fault::kBlocks) static_cast<uint8_t*>(job.out)[job.count()] ^= 1;
    return absl::OkStatus();
  }

 private:
  Fault fault_;
  std::unique_ptr<Backend> reference_ = NewReferenceBackend();
};

}  // namespace calibrant
