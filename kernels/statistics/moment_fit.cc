#include "kernels/statistics/moment_fit.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/ranges/distribution.h"

namespace calibrant {
namespace {

// A bell that fills this many bins has about two for each standard deviation.
constexpr int kNarrowBins = 16;

// The bounds on alpha + beta. At the first the values are two piles, and past the second they are
// closer together than float32 can hold them.
constexpr double kLeastConcentration = 1e-6;
constexpr double kMostConcentration = 1e10;

// If both parameters exceed this, a beta distribution is a normal one to three digits. Below it,
// so many terms of the continued fraction are enough.
constexpr double kNormalShape = 1000;
constexpr int kFractionTerms = 64;

// Unlike std::lgamma, this writes to no global.
double LogGamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

// The regularized incomplete beta function, by the continued fraction of DLMF 8.17.22, which
// converges quickly while `x` is below the mean.
double IncompleteBeta(double x, double a, double b) {
  double fraction = 1;
  for (int m = kFractionTerms; m >= 0; --m) {
    const double n = a + 2 * m;
    const double odd = -(a + m) * (a + b + m) * x / (n * (n + 1));
    const double even = (m + 1) * (b - m - 1) * x / ((n + 1) * (n + 2));
    fraction = 1 + odd / (1 + even / fraction);
  }
  const double log_beta = LogGamma(a) + LogGamma(b) - LogGamma(a + b);
  return std::exp(a * std::log(x) + b * std::log1p(-x) - log_beta) / (a * fraction);
}

int BinNumber(const Distribution::Bin& bin) { return BinOf(static_cast<float>(bin.centre)); }

bool LiesOnCentres(const Distribution& distribution, const WeightedMoments& moments) {
  double shift = 0;
  double variance = 0;
  for (const Distribution::Bin& bin : distribution.bins()) {
    const double distance = BinValue(BinNumber(bin)) - moments.mean;
    shift += bin.weight / distribution.total() * distance;
    variance += bin.weight / distribution.total() * distance * distance;
  }
  // As far as summaries agree: see summary.h.
  const double rounding = 1e-12 * std::abs(moments.mean);
  return std::abs(shift) <= 1e-6 * moments.std() + rounding &&
         std::abs(variance - moments.variance) <=
             1e-6 * moments.variance + rounding * std::abs(moments.mean);
}

}  // namespace

WeightedMoments Without(WeightedMoments all, const WeightedMoments& part) {
  all.count -= part.count;
  all.weight -= part.weight;
  const double ratio = part.weight / all.weight;
  const double shift = all.mean - part.mean;
  all.mean += shift * ratio;
  all.variance += ratio * (all.variance - part.variance - shift * shift * (1 + ratio));
  all.variance = std::max(all.variance, 0.0);
  return all;
}

std::optional<MomentFit> MomentFit::OfNarrow(const Digest& digest) {
  WeightedHistogram histogram = digest.TotalHistogram();
  const double zeros = histogram.CountIn(0);
  if (zeros >= digest.total.weight) return std::nullopt;
  histogram.Add(0, -zeros);
  const WeightedMoments moments = Without(digest.total, {.weight = zeros});
  const auto values = Distribution::Of(histogram, moments, digest.extremes_bound_values);
  if (values.bins().empty() ||
      BinNumber(values.bins().back()) - BinNumber(values.bins().front()) >= kNarrowBins) {
    return std::nullopt;
  }
  MomentFit fit(values.min(), values.max(), moments);
  fit.share_ = moments.weight / digest.total.weight;
  fit.lies_on_centres_ = LiesOnCentres(values, moments);
  return fit;
}

MomentFit::MomentFit(double min, double max, const WeightedMoments& moments)
    : min_(min), max_(max), mean_(std::clamp(moments.mean, min, max)), std_(moments.std()) {
  if (std_ == 0 || mean_ == min || mean_ == max) return;
  const double concentration = std::clamp((mean_ - min) * (max - mean_) / moments.variance - 1,
                                          kLeastConcentration, kMostConcentration);
  alpha_ = concentration * (mean_ - min) / (max - min);
  beta_ = concentration * (max - mean_) / (max - min);
}

MomentFit MomentFit::WithEndsLike(const MomentFit& earlier) const {
  if (earlier.std_ == 0) return *this;
  const auto moved = [&](double end, double earlier_end) {
    const double guess = mean_ + (earlier_end - earlier.mean_) * std_ / earlier.std_;
    return end == earlier_end ? std::clamp(guess, min_, max_) : end;
  };
  return {moved(min_, earlier.min_),
          moved(max_, earlier.max_),
          {.mean = mean_, .variance = std_ * std_}};
}

double MomentFit::ShareUpTo(double x) const {
  if (alpha_ == 0) return x >= mean_ ? 1 : 0;
  if (x <= min_ || x >= max_) return x >= max_ ? 1 : 0;
  if (std::min(alpha_, beta_) > kNormalShape)
    return std::erfc((mean_ - x) / (std_ * std::numbers::sqrt2)) / 2;
  const double place = (x - min_) / (max_ - min_);
  return place < (alpha_ + 1) / (alpha_ + beta_ + 2) ? IncompleteBeta(place, alpha_, beta_)
                                                     : 1 - IncompleteBeta(1 - place, beta_, alpha_);
}

double MomentFit::QuantileWithin(double lower, double upper, double share) const {
  constexpr int kHalvings = 24;  // A bin holds 2^16 values of float32.
  const double wanted = std::lerp(ShareUpTo(lower), ShareUpTo(upper), share);
  for (int i = 0; i < kHalvings; ++i) {
    const double middle = (lower + upper) / 2;
    (ShareUpTo(middle) < wanted ? lower : upper) = middle;
  }
  return static_cast<float>(upper);
}

}  // namespace calibrant
