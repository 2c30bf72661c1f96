#include "kernels/statistics/quantiles.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "kernels/ranges/distribution.h"
#include "kernels/statistics/moment_fit.h"

namespace calibrant {

std::vector<double> Quantiles(const Digest& digest, std::span<const double> levels) {
  std::vector<double> quantiles(levels.size(), std::nan(""));
  const Distribution distribution = Distribution::Of(digest);
  const std::span<const Distribution::Bin> bins = distribution.bins();
  if (bins.empty()) return quantiles;

  const std::optional<MomentFit> fit = MomentFit::OfNarrow(digest);
  const auto count = static_cast<double>(digest.total.count);
  // The histogram tells the bin. The moments tell the place in it, if they know better.
  const auto value_at = [&](double rank) {
    if (digest.extremes_bound_values && (rank == 0 || rank == count - 1))
      return rank == 0 ? digest.total.min : digest.total.max;
    const double weight = (rank + 0.5) / count * distribution.total();
    const Distribution::Bin& bin =
        std::ranges::upper_bound(bins, weight, {}, &Distribution::Bin::weight_below)[-1];
    if (!fit || fit->lies_on_centres()) return bin.centre;
    return fit->QuantileWithin(bin.lower, bin.upper, (weight - bin.weight_below) / bin.weight);
  };
  std::ranges::transform(levels, quantiles.begin(), [&](double level) {
    const double rank = level * (count - 1);
    return std::lerp(value_at(std::floor(rank)), value_at(std::ceil(rank)),
                     rank - std::floor(rank));
  });
  return quantiles;
}

}  // namespace calibrant
