#include "kernels/ranges/range.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <limits>

#include "kernels/ranges/conventions.h"
#include "kernels/ranges/grid_loss.h"
#include "kernels/ranges/methods.h"
#include "kernels/ranges/piles.h"
#include "kernels/scalar/block.h"
#include "kernels/scalar/loss.h"

namespace calibrant {
namespace {

// The whole tensor or one channel of a digest.
class Part {
 public:
  Part(const Digest& digest, bool per_channel, int64_t index)
      : digest_(digest), per_channel_(per_channel), index_(index) {}

  const WeightedMoments& moments() const {
    return per_channel_ ? digest_.channels[index_] : digest_.total;
  }

  // None if `by_channel` gives up.
  std::optional<Distribution> ToDistribution(const ChannelHistograms& by_channel) const {
    if (per_channel_ && by_channel) {
      const std::optional<WeightedHistogram> histogram = by_channel(index_);
      return histogram ? std::optional(DistributionOf(*histogram)) : std::nullopt;
    }
    if (per_channel_ || digest_.histograms.size() == 1)
      return DistributionOf(digest_.histograms[index_]);
    return DistributionOf(digest_.TotalHistogram());
  }

 private:
  Distribution DistributionOf(const WeightedHistogram& histogram) const {
    return Distribution::Of(histogram, moments(), digest_.extremes_bound_values);
  }

  const Digest& digest_;
  bool per_channel_;
  int64_t index_;
};

std::optional<std::pair<double, double>> Measure(const Recipe& recipe, const Part& part,
                                                 const ChannelHistograms& by_channel) {
  const WeightedMoments& moments = part.moments();
  if (moments.count == 0) return std::pair(0.0, 0.0);
  if (recipe.ChosenMethod() == Method::kSigma) {
    const double reach = recipe.k * moments.std();
    return std::pair(moments.mean - reach, moments.mean + reach);
  }
  const std::pair extremes(moments.min, moments.max);
  if (!recipe.NeedsHistogram()) return extremes;
  const std::optional<Distribution> distribution = part.ToDistribution(by_channel);
  if (!distribution) return std::nullopt;
  if (distribution->bins().empty()) return extremes;  // Decayed to nothing.
  switch (recipe.method) {  // Without a default, so that the compiler asks for a new method's case.
    case Method::kPercentile: return PercentileRange(recipe, *distribution);
    case Method::kEntropy: return EntropyRange(recipe, *distribution);
    case Method::kMse:
    case Method::kSmoothL1: return LeastLossRange(recipe, *distribution, moments);
    case Method::kDefault:
    case Method::kSigma:
    case Method::kMinMax:
    case Method::kFixed: break;
  }
  return extremes;
}

std::optional<Ends> FindEnds(const Recipe& recipe, const Digest& digest, int64_t index,
                             const ChannelHistograms& by_channel) {
  if (recipe.method == Method::kFixed) {
    const int64_t given = recipe.min.size() > 1 ? index : 0;
    return FinalFixedEnds(recipe, recipe.min[given], recipe.max[given]);
  }
  const auto measured = Measure(recipe, Part(digest, recipe.IsPerChannel(), index), by_channel);
  if (!measured) return std::nullopt;
  const auto [min, max] = *measured;
  if (!recipe.decimals) return FinalEnds(recipe, min, max);
  const double factor = std::pow(10.0, *recipe.decimals);
  return FinalEnds(recipe, std::nearbyint(min * factor) / factor,
                   std::nearbyint(max * factor) / factor);
}

// Its scale is the one that multiplies the blocks' scales.
Range Nvfp4Range(const Recipe& recipe, const Digest& digest) {
  const auto [min, max] = recipe.method == Method::kFixed
                              ? std::pair<double, double>(recipe.min[0], recipe.max[0])
                              : *Measure(recipe, Part(digest, /*per_channel=*/false, 0), nullptr);
  const auto peak = static_cast<float>(std::min<double>(std::max(-min, max), FLT_MAX)) + 0.0F;
  const float scale = peak / kNvfp4Reach;
  return {{0 - peak}, {peak}, {scale > 0 ? scale : 1}, {0}};
}

// The weight of the values for which IsClipped holds.
double ClippedWeight(const Distribution& distribution, const Grid& grid) {
  const double unit = grid.rule == Rule::kTensorFlow ? 1 : grid.scale;
  const double margin = grid.rule == Rule::kTensorFlow || IsFp8(grid.rule) ? 0 : 0.5;
  return distribution.WeightBelow(static_cast<float>((grid.lo - margin) * unit)) +
         distribution.WeightAbove(static_cast<float>((grid.hi + margin) * unit));
}

}  // namespace

std::optional<Range> FindRange(const Recipe& recipe, const Digest& digest, int64_t channel_count,
                               const ChannelHistograms& by_channel) {
  if (!recipe.HasRange() || (recipe.NeedsStatistics() && digest.total.count == 0))
    return std::nullopt;
  if (recipe.HasBlocks()) return Nvfp4Range(recipe, digest);
  if (channel_count == 0) channel_count = std::ssize(recipe.min);
  Range range = {.per_channel = recipe.IsPerChannel()};
  for (int64_t i = 0; i < (range.per_channel ? channel_count : 1); ++i) {
    const std::optional<Ends> ends = FindEnds(recipe, digest, i, by_channel);
    if (!ends) return std::nullopt;
    const Quantizer quantizer = QuantizerOf(recipe, *ends);
    range.min.push_back(ends->min);
    range.max.push_back(ends->max);
    range.scale.push_back(quantizer.grid.scale);
    range.zero_point.push_back(quantizer.zero_point);
  }
  return range;
}

std::vector<Grid> GridsOf(const Recipe& recipe, const Range& range, DType dtype) {
  std::vector<Grid> grids;
  grids.reserve(range.min.size());
  for (size_t i = 0; i < range.min.size(); ++i)
    grids.push_back(QuantizerOf(recipe, {range.min[i], range.max[i]}, dtype).grid);
  return grids;
}

Range ForType(const Recipe& recipe, Range range, DType dtype) {
  if (recipe.HasBlocks() || recipe.convention != Convention::kCompressedTensors) return range;
  for (size_t i = 0; i < range.min.size(); ++i) {
    const Quantizer quantizer = QuantizerOf(recipe, {range.min[i], range.max[i]}, dtype);
    range.scale[i] = quantizer.grid.scale;
    range.zero_point[i] = quantizer.zero_point;
  }
  return range;
}

std::optional<Cost> EstimateCost(const Recipe& recipe, const Range& range, const Digest& digest,
                                 const ChannelHistograms& by_channel) {
  const bool has_histograms =
      (range.per_channel && by_channel) || digest.histograms.size() >= range.min.size();
  if (recipe.HasBlocks() || digest.total.count == 0 || !has_histograms) return std::nullopt;
  const std::vector<Grid> grids = GridsOf(recipe, range);
  double weight = 0;
  double noise = 0;
  double clipped = 0;
  for (int64_t i = 0; i < std::ssize(grids); ++i) {
    const Part part(digest, range.per_channel, i);
    const std::optional<Distribution> even = part.ToDistribution(by_channel);
    if (!even) return std::nullopt;
    if (even->bins().empty()) continue;
    const Distribution distribution = LikeliestValues(*even, part.moments());
    weight += distribution.total();
    noise += GridLoss<SquaredLoss>(distribution.bins(), grids[i]);
    clipped += ClippedWeight(distribution, grids[i]);
  }
  if (weight == 0) return std::nullopt;
  const double signal = weight * (digest.total.variance + digest.total.mean * digest.total.mean);
  return Cost{noise > 0 ? 10 * std::log10(signal / noise) : std::numeric_limits<double>::infinity(),
              std::clamp(clipped / weight, 0.0, 1.0)};
}

}  // namespace calibrant
