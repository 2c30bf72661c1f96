#include "kernels/ranges/range.h"

#include <algorithm>
#include <cmath>

#include "kernels/ranges/tensorflow.h"

namespace calibrant {
namespace {

// Beyond these, the scale or its inverse overflows and every output is NaN.
constexpr float kGreatestEnd = 0x1p126F;
constexpr float kLeastWidth = 0x1p-100F;

struct Ends {
  float min = 0;
  float max = 0;
};

tensorflow::Levels LevelsOf(const Recipe& recipe) { return {recipe.bits, recipe.narrow_range}; }

float ToEnd(double value) {
  return static_cast<float>(std::clamp<double>(value, -kGreatestEnd, kGreatestEnd)) + 0.0F;
}

// Doubling is exact, so a symmetric range stays symmetric.
Ends WithLeastWidth(Ends ends) {
  while (ends.min < ends.max && ends.max - ends.min < kLeastWidth) {
    ends = {ends.min * 2, ends.max * 2};
  }
  return ends;
}

Ends FixedEnds(float min, float max) {
  Ends ends = {ToEnd(min), ToEnd(max)};
  if (ends.min == ends.max) ends = {std::min(ends.min, 0.0F), std::max(ends.max, 0.0F)};
  return WithLeastWidth(ends);
}

Ends MeasuredEnds(const Recipe& recipe, const WeightedMoments& moments) {
  if (moments.count == 0) return {};
  double min = moments.min;
  double max = moments.max;
  if (recipe.method == Method::kSigma) {
    min = moments.mean - recipe.k * moments.std();
    max = moments.mean + recipe.k * moments.std();
  }
  if (recipe.decimals) {
    const double factor = std::pow(10.0, *recipe.decimals);
    min = std::nearbyint(min * factor) / factor;
    max = std::nearbyint(max * factor) / factor;
  }
  // Unless the range holds zero, TensorFlow slides it there and clips the data.
  Ends ends = WithLeastWidth({ToEnd(std::min(min, 0.0)), ToEnd(std::max(max, 0.0))});
  if (recipe.symmetric) {
    const float ratio = tensorflow::SymmetricRatio(LevelsOf(recipe));
    const float max_end = std::min(ends.max, -kGreatestEnd * ratio);
    ends = {ToEnd(std::min(ends.min, max_end / ratio)), ToEnd(std::max(max_end, ends.min * ratio))};
  }
  return ends;
}

}  // namespace

std::optional<Range> FindRange(const Recipe& recipe, const Digest& digest, int64_t channel_count) {
  const bool fixed = recipe.method == Method::kFixed;
  if (!fixed && digest.total.count == 0) return std::nullopt;

  if (channel_count == 0) channel_count = std::ssize(recipe.min);
  Range range = {.per_channel = recipe.IsPerChannel()};
  for (int64_t i = 0; i < (range.per_channel ? channel_count : 1); ++i) {
    const int64_t given = recipe.min.size() > 1 ? i : 0;
    const Ends ends =
        fixed ? FixedEnds(recipe.min[given], recipe.max[given])
              : MeasuredEnds(recipe, range.per_channel ? digest.channels[i] : digest.total);
    const auto nudged = tensorflow::Nudge(ends.min, ends.max, LevelsOf(recipe));
    range.min.push_back(ends.min);
    range.max.push_back(ends.max);
    range.scale.push_back(nudged.grid.scale);
    range.zero_point.push_back(nudged.zero_point);
  }
  return range;
}

std::vector<Grid> GridsOf(const Recipe& recipe, const Range& range) {
  std::vector<Grid> grids;
  grids.reserve(range.min.size());
  for (size_t i = 0; i < range.min.size(); ++i) {
    grids.push_back(tensorflow::Nudge(range.min[i], range.max[i], LevelsOf(recipe)).grid);
  }
  return grids;
}

}  // namespace calibrant
