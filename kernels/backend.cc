#include "kernels/backend.h"

#include <utility>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

class PartByPart final : public BatchPass {
 public:
  PartByPart(Backend& backend, const BatchSpec& spec)
      : backend_(backend),
        summary_(spec.histogram ? Summary::Empty(spec.channels, *spec.histogram) : Summary()) {}

  absl::Status Summarize(const Slice& part, const Filter& filter) override {
    return backend_.Summarize(part, filter, summary_);
  }

  absl::StatusOr<Summary> TakeSummary() override { return std::move(summary_); }

  absl::Status FakeQuantize(std::span<const Slice> parts, std::span<const Grid> grids) override {
    for (const Slice& part : parts)
      RETURN_IF_ERROR(backend_.FakeQuantize(part, grids, const_cast<void*>(part.data)));
    return absl::OkStatus();
  }

 private:
  Backend& backend_;
  Summary summary_;
};

}  // namespace

std::unique_ptr<BatchPass> Backend::Begin(const BatchSpec& spec) {
  return std::make_unique<PartByPart>(*this, spec);
}

}  // namespace calibrant
