#include "kernels/quantize/trials.h"

#include <vector>

#include "kernels/base/status.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/quantize/quantization.h"

namespace calibrant {
namespace {

// A part's values and their quantized copy stay in the cache.
constexpr int64_t kPartValues = 1 << 15;

// One trial's sums, a part at a time.
class Measurement {
 public:
  explicit Measurement(const TriedBatch& batch) : batch_(batch) {}

  // `quantize(out)` quantizes the part.
  template <typename Quantize>
  absl::Status Add(const Slice& part, const Quantize& quantize) {
    if (batch_.before_each_part) RETURN_IF_ERROR(batch_.before_each_part());
    const Filter& filter = batch_.filter;
    quantized_.resize(part.bytes());
    RETURN_IF_ERROR(quantize(quantized_.data()));
    keep_.assign(part.count, 1);
    if (filter.selection != nullptr) filter.selection->Expand(part.first, part.count, keep_.data());
    VisitFloatType(part.dtype, [&]<typename T>(T) {
      const T* x = static_cast<const T*>(part.data);
      const T* y = reinterpret_cast<const T*>(quantized_.data());
      TrialSums of_part;
      for (int64_t i = 0; i < part.count; ++i) {
        const float value = Widen(x[i]);
        if (keep_[i] != 0 && filter.valid_range.Holds(value)) of_part.Add(value, Widen(y[i]));
      }
      sums_.Merge(of_part);
    });
    return absl::OkStatus();
  }

  TrialSums Finish(double bits_per_value) {
    sums_.bits = sums_.count * bits_per_value;
    return sums_;
  }

 private:
  const TriedBatch& batch_;
  std::vector<std::byte> quantized_;
  std::vector<uint8_t> keep_;
  TrialSums sums_;
};

absl::StatusOr<TrialSums> MeasureBlocks(const BlockPlan& plan, const TriedBatch& batch) {
  Measurement measurement(batch);
  RETURN_IF_ERROR(plan.ForEachJob({batch.values}, kPartValues, [&](BlockJob job, int64_t first) {
    return measurement.Add({job.format.dtype, job.values, job.count(), first}, [&](void* out) {
      job.out = out;
      return BackendOfThisThread().QuantizeBlocks(job);
    });
  }));
  return measurement.Finish(plan.bits_per_value());
}

absl::StatusOr<TrialSums> MeasureGrids(const Quantization& quantization, const TriedBatch& batch) {
  const std::vector<Grid> grids = quantization.Grids();
  const Slice whole = quantization.SliceOf(batch.values);
  Measurement measurement(batch);
  for (int64_t i = 0; i < whole.count; i += kPartValues) {
    const Slice part = whole.Sub(i, kPartValues);
    RETURN_IF_ERROR(measurement.Add(
        part, [&](void* out) { return BackendOfThisThread().FakeQuantize(part, grids, out); }));
  }
  // One scale for the whole tensor is left out, like NVFP4's global scale.
  const Recipe& recipe = quantization.recipe;
  const int64_t grid_bits = 8 * SizeOf(whole.dtype) + (recipe.IsSymmetric() ? 0 : recipe.bits);
  const int64_t all_bits = recipe.IsPerChannel() ? grid_bits * std::ssize(grids) : 0;
  return measurement.Finish(recipe.bits +
                            static_cast<double>(all_bits) / static_cast<double>(whole.count));
}

}  // namespace

absl::Status MeasureTrials(std::span<const Recipe> trials, const TriedBatch& batch,
                           Summary& summary) {
  if (trials.empty() || summary.Total().count == 0) return absl::OkStatus();
  if (!IsFloat(batch.dtype)) {
    std::vector<float> wide(ElementCount(batch.shape));
    WidenTo(batch.dtype, batch.values, std::ssize(wide), wide.data());
    TriedBatch widened = batch;
    widened.dtype = DType::kFloat32;
    widened.values = wide.data();
    return MeasureTrials(trials, widened, summary);
  }
  std::vector<TrialSums> sums;
  for (const Recipe& recipe : trials) {
    Quantization quantization = {recipe, batch.dtype, batch.shape, batch.axis};
    RETURN_IF_ERROR(quantization.FindRangeIn(summary));
    ASSIGN_OR_RETURN(sums.emplace_back(), recipe.HasBlocks()
                                              ? MeasureBlocks(quantization.Blocks(), batch)
                                              : MeasureGrids(quantization, batch));
  }
  summary.trials = std::move(sums);
  return absl::OkStatus();
}

}  // namespace calibrant
