#include "kernels/ranges/piles.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace calibrant {
namespace {

using Bin = Distribution::Bin;

// Twelve-bit samples have this many. A finer grid costs what an even spread does.
constexpr int kMaxGridSteps = 4096;

// The most often that values on no grid may seem to lie on one.
constexpr double kChance = 1e-6;

// The most that rounding to float16 changes a number by, as a share of it.
constexpr double kHalfRounding = 0x1p-11;

Bin PileAt(double x, double weight) { return {x, x, x, weight}; }

// Moving values onto piles changes their moments, unless they were there already.
bool HaveMoments(std::span<const Bin> piles, const WeightedMoments& moments, double tolerance) {
  double total = 0;
  double shift = 0;
  double variance = 0;
  for (const Bin& pile : piles) {
    const double distance = pile.centre - moments.mean;
    total += pile.weight;
    shift += pile.weight * distance;
    variance += pile.weight * distance * distance;
  }
  return std::abs(shift / total) <= tolerance * moments.std() + 1e-14 * std::abs(moments.mean) &&
         std::abs(variance / total - moments.variance) <= tolerance * moments.variance;
}

std::optional<Distribution> AtCentres(const Distribution& even, const WeightedMoments& moments) {
  std::vector<Bin> piles;
  for (const Bin& bin : even.bins()) piles.push_back(PileAt(bin.centre, bin.weight));
  if (!HaveMoments(piles, moments, 1e-10)) return std::nullopt;
  return Distribution(std::move(piles));
}

// Evenly spaced points from a distribution's minimum to its maximum.
class EvenGrid {
 public:
  EvenGrid(const Distribution& even, int steps)
      : first_(even.min()),
        spacing_((even.max() - even.min()) / steps),
        slack_(0x1p-22 * std::max(-even.min(), even.max())) {}

  double spacing() const { return spacing_; }

  bool Reaches(const Bin& bin) const {
    const double nearest = PointAt(std::rint(IndexOf((bin.lower + bin.upper) / 2)));
    return nearest >= bin.lower - SlackOf(bin) && nearest <= bin.upper + SlackOf(bin);
  }

  // The chance that some grid of this spacing reaches the bin.
  double ChanceOf(const Bin& bin) const {
    return std::min(1.0, (bin.width() + 2 * SlackOf(bin)) / spacing_);
  }

  // Shares the bin's weight among the points in it, or gives it to the nearest.
  void AddPiles(const Bin& bin, std::vector<Bin>& piles) const {
    const auto nearest = std::lrint(IndexOf((bin.lower + bin.upper) / 2));
    const auto first = std::min(nearest, std::lrint(std::ceil(IndexOf(bin.lower - slack_))));
    const auto last = std::max(nearest, std::lrint(std::floor(IndexOf(bin.upper + slack_))));
    for (auto index = first; index <= last; ++index)
      piles.push_back(PileAt(static_cast<float>(PointAt(index)), bin.weight / (last - first + 1)));
  }

 private:
  double IndexOf(double x) const { return (x - first_) / spacing_; }
  double PointAt(double index) const { return first_ + index * spacing_; }

  double SlackOf(const Bin& bin) const { return slack_ + kHalfRounding * std::abs(bin.centre); }

  double first_;
  double spacing_;
  double slack_;  // For float32's rounding.
};

// Both a value and the extremes, which the grid hangs on, may have been rounded to float16.
void Blur(std::span<Bin> piles) {
  for (Bin& pile : piles) {
    pile.lower -= 2 * kHalfRounding * std::abs(pile.centre);
    pile.upper += 2 * kHalfRounding * std::abs(pile.centre);
  }
}

// Near zero the bins are narrow, so a grid shows in which of them are empty. Elsewhere the moments
// can confirm one that has a point for each bin at most.
std::optional<Distribution> OnEvenGrid(const Distribution& even, const WeightedMoments& moments) {
  const std::span<const Bin> bins = even.bins();
  if (bins.size() < 3) return std::nullopt;
  const std::span<const Bin> inner = bins.subspan(1, bins.size() - 2);
  const Bin& narrowest = *std::ranges::min_element(
      inner, {}, [](const Bin& bin) { return bin.width() > 0 ? bin.width() : HUGE_VAL; });
  const double widest = std::ranges::max(inner, {}, &Bin::width).width();
  for (int steps = std::ssize(bins) - 1; steps <= kMaxGridSteps; ++steps) {
    const EvenGrid grid(even, steps);
    const auto reaches = [&](const Bin& bin) { return grid.Reaches(bin); };
    if (!reaches(narrowest) || !std::ranges::all_of(inner, reaches)) continue;
    double chance = steps;
    for (const Bin& bin : inner) chance *= grid.ChanceOf(bin);
    if (chance > kChance && grid.spacing() < widest) break;  // Finer grids would prove less still.

    std::vector<Bin> piles;
    for (const Bin& bin : bins) grid.AddPiles(bin, piles);
    std::ranges::sort(piles, {}, &Bin::centre);
    if (HaveMoments(piles, moments, 4e-7)) return Distribution(std::move(piles));
    if (chance > kChance) continue;
    // With one point in each bin, only a coarser rounding can have changed the moments.
    if (piles.size() == bins.size()) Blur(std::span(piles).subspan(1, inner.size()));
    return Distribution(std::move(piles));
  }
  return std::nullopt;
}

// Shapes each bin like the normal distribution with the same moments.
Distribution AsBell(const Distribution& even, const WeightedMoments& moments) {
  constexpr int kSlices = 32;
  const auto exponent = [&](double x) {
    return -(x - moments.mean) * (x - moments.mean) / (2 * moments.variance);
  };
  std::vector<Bin> slices;
  for (const Bin& bin : even.bins()) {
    const double width = bin.width() / kSlices;
    const double peak = exponent(std::clamp(moments.mean, bin.lower, bin.upper));
    double sum = 0;
    for (int i = 0; i < kSlices; ++i) {
      const double lower = bin.lower + i * width;
      const double nearest = std::clamp(moments.mean, lower, lower + width);
      slices.push_back({lower, lower + width, nearest, std::exp(exponent(nearest) - peak)});
      sum += slices.back().weight;
    }
    for (Bin& slice : std::span(slices).last(kSlices)) slice.weight *= bin.weight / sum;
  }
  return Distribution(std::move(slices));
}

// What an outermost bin holds beyond its neighbour's density lies on the extreme.
Distribution WithPilesAtExtremes(const Distribution& even, const WeightedMoments& moments) {
  std::vector<Bin> bins(even.bins().begin(), even.bins().end());
  const auto take_pile = [](Bin& end, const Bin& neighbour, double extreme) {
    const double weight = end.Holds(extreme) ? end.ExcessOver(neighbour) : 0;  // Decay moves it.
    end.weight -= weight;
    return weight;
  };
  const Bin low = PileAt(moments.min, take_pile(bins.front(), even.bins()[1], moments.min));
  const Bin high =
      PileAt(moments.max, take_pile(bins.back(), even.bins().rbegin()[1], moments.max));
  if (low.weight > 0) {
    bins.front().lower = low.lower;
    bins.insert(bins.begin(), low);
  }
  if (high.weight > 0) {
    bins.back().upper = high.upper;
    bins.push_back(high);
  }
  return Distribution(std::move(bins));
}

}  // namespace

std::optional<Distribution> ExactValues(const Distribution& even, const WeightedMoments& moments) {
  std::optional<Distribution> values = AtCentres(even, moments);
  return values ? values : OnEvenGrid(even, moments);
}

Distribution LikeliestValues(const Distribution& even, const WeightedMoments& moments) {
  if (std::optional<Distribution> values = ExactValues(even, moments)) return *std::move(values);
  const bool fills_few_bins = moments.std() < 0x1p-6 * std::abs(moments.mean);
  if (fills_few_bins && moments.variance > 0) return AsBell(even, moments);
  return even.bins().size() > 1 ? WithPilesAtExtremes(even, moments) : even;
}

}  // namespace calibrant
