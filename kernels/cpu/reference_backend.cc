#include "kernels/cpu/reference_backend.h"

#include "kernels/scalar/bin.h"

namespace calibrant {
namespace {

template <typename T>
void QuantizeOneBlock(const BlockJob& job, int64_t block) {
  const BlockFormat& format = job.format;
  const int64_t top = block / job.blocks_per_row() * job.block_rows;
  const int64_t left = block % job.blocks_per_row() * job.block_columns;
  const int64_t height = Lesser(job.block_rows, job.rows - top);
  const int64_t width = Lesser(job.block_columns, job.columns - left);
  const auto for_each_value = [&](const auto& visit) {
    for (int64_t n = 0; n < height * width; ++n) {
      const int64_t i = (top + n / width) * job.columns + left + n % width;
      visit(i, Widen(static_cast<const T*>(job.values)[i]));
    }
  };

  Peaks peaks;
  for_each_value([&](int64_t /*i*/, float x) { format.Raise(peaks, x); });
  const auto error_of = [&](const BlockScale& scale) {
    double error = 0;
    for_each_value([&](int64_t /*i*/, float x) {
      error += WholeSquaredError(x, FakeQuantizeValue(x, format, scale), ErrorUnitOf(peaks));
    });
    return error;
  };
  const BlockScale scale =
      ChooseScale(format, peaks, static_cast<double>(height * width), error_of);
  if (job.scales != nullptr) job.scales[block] = scale;
  if (job.out == nullptr) return;
  for_each_value([&](int64_t i, float x) {
    static_cast<T*>(job.out)[i] = Narrow<T>(FakeQuantizeValue(x, format, scale));
    if (job.clipped != nullptr) job.clipped[i] = IsClipped(Unclamped(x, format, scale), format);
  });
}

class ReferenceBackend final : public Backend {
 public:
  std::string device() const override { return "cpu"; }
  std::string description() const override { return "reference"; }

  absl::Status Summarize(const Slice& slice, const Filter& filter, Summary& summary) override {
    std::vector<uint8_t> keep(slice.count, 1);
    if (filter.selection != nullptr)
      filter.selection->Expand(slice.first, slice.count, keep.data());
    VisitType(slice.dtype, [&]<typename T>(T) {
      for (int64_t i = 0; i < slice.count; ++i) {
        if (keep[i] == 0) continue;
        const float x = Widen(static_cast<const T*>(slice.data)[i]);
        const int64_t channel = slice.layout.ChannelAt(slice.first + i);
        if (const ValueKind kind = Classify(x, filter.valid_range); kind != ValueKind::kCounted) {
          summary.channels[channel].Tally(kind);
          continue;
        }
        summary.channels[channel].Add(1, {.shift = x, .min = x, .max = x, .sum = 0, .squares = 0});
        if (Histogram* histogram = summary.HistogramOf(channel)) histogram->Add(BinOf(x));
      }
    });
    return absl::OkStatus();
  }

  absl::Status FakeQuantize(const Slice& slice, std::span<const Grid> grids, void* out) override {
    VisitFloatType(slice.dtype, [&]<typename T>(T) {
      for (int64_t i = 0; i < slice.count; ++i) {
        const float x = Widen(static_cast<const T*>(slice.data)[i]);
        const Grid& grid = grids[slice.layout.ChannelAt(slice.first + i)];
        static_cast<T*>(out)[i] = Narrow<T>(FakeQuantizeValue(x, grid));
      }
    });
    return absl::OkStatus();
  }

  absl::Status Gradient(const Slice& slice, const void* upstream, std::span<const Grid> grids,
                        void* out, std::span<RangeGradient> ranges) override {
    VisitFloatType(slice.dtype, [&]<typename T>(T) {
      for (int64_t i = 0; i < slice.count; ++i) {
        const float x = Widen(static_cast<const T*>(slice.data)[i]);
        const float g = Widen(static_cast<const T*>(upstream)[i]);
        const int64_t channel = slice.layout.ChannelAt(slice.first + i);
        static_cast<T*>(out)[i] = Narrow<T>(Backpropagate(x, g, grids[channel], ranges[channel]));
      }
    });
    return absl::OkStatus();
  }

  absl::Status QuantizeBlocks(const BlockJob& job) override {
    VisitFloatType(job.format.dtype, [&]<typename T>(T) {
      for (int64_t block = 0; block < job.block_count(); ++block) QuantizeOneBlock<T>(job, block);
    });
    return absl::OkStatus();
  }
};

}  // namespace

std::unique_ptr<Backend> NewReferenceBackend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace calibrant
