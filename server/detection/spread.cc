#include "server/detection/spread.h"

#include <limits>

namespace calibrant {
namespace {

float Narrowed(double value) {
  constexpr double kGreatest = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(value, -kGreatest, kGreatest));
}

}  // namespace

Spread Spread::Of(const Moments& values) {
  if (values.count == 0) return {};
  const auto count = static_cast<double>(values.count);
  const double std = values.min == values.max ? 0 : std::sqrt(values.m2 / count);
  const Spread spread = {Narrowed(count), Narrowed(values.mean), Narrowed(std), values.min,
                         values.max};
  return spread.IsSound() ? spread : Spread();
}

void Spread::Merge(const Spread& other) {
  if (other.count == 0) return;
  if (count == 0) {
    *this = other;
    return;
  }
  const double share = other.count / (double{count} + other.count);
  const double move = double{other.mean} - mean;
  const double variance = std::lerp(double{std} * std, double{other.std} * other.std, share) +
                          move * move * share * (1 - share);
  *this = {Narrowed(double{count} + other.count), Narrowed(mean + move * share),
           Narrowed(std::sqrt(variance)), std::min(min, other.min), std::max(max, other.max)};
}

bool Spread::IsSound() const {
  return std::isfinite(double{count} + mean + std + min + max) && count >= 0 && std >= 0 &&
         min <= max;
}

std::optional<BatchProfile> BatchProfile::Of(const Summary& summary, const Moments& total) {
  if (summary.histograms.size() != 1 || total.count == 0) return std::nullopt;
  const Histogram& histogram = summary.histograms[0];
  const auto count = static_cast<double>(total.count);
  std::array<int64_t, kShares.size()> ranks = {};
  std::ranges::transform(kShares, ranks.begin(),
                         [&](double share) { return std::llround(share * (count - 1)); });
  BatchProfile profile = {static_cast<float>(static_cast<double>(histogram.CountIn(0)) / count)};
  std::ranges::transform(histogram.BinsAt(ranks), profile.quantiles.begin(),
                         [&](int bin) { return std::clamp(BinValue(bin), total.min, total.max); });
  return profile;
}

void BatchProfile::Blend(const BatchProfile& other, double share) {
  const auto blend = [&](float& own, double others) {
    own = static_cast<float>(std::lerp(double{own}, others, share));
  };
  blend(zero_share, other.zero_share);
  for (size_t i = 0; i < quantiles.size(); ++i) blend(quantiles[i], other.quantiles[i]);
}

}  // namespace calibrant
