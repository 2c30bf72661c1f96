// A grid is a width and, unless it is symmetric, how many of its levels lie below
// zero. Widths are searched from coarse to fine. For any one width the levels'
// spacing is set and only the clipping depends on that number, convexly, so
// bisection finds it. The best grid then has to beat that of the extremes for sure.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/ranges/conventions.h"
#include "kernels/ranges/grid_loss.h"
#include "kernels/ranges/methods.h"
#include "kernels/ranges/piles.h"
#include "kernels/ranges/sure_gain.h"
#include "kernels/scalar/loss.h"

namespace calibrant {
namespace {

// As a share of the loss. A smaller gain may be no more than float32's rounding.
constexpr double kLeastGain = 1e-3;

constexpr double kCoarseOctaves = 0.25;
constexpr int kMostCoarseSteps = 160;

// Widths on each side of the best so far, and how many octaves apart. The loss is
// ragged where few values decide it, so the first pass is wide.
constexpr std::pair<int, double> kFinePasses[] = {{20, 1.0 / 48}, {6, 1.0 / 288}, {4, 1.0 / 1440}};

template <typename Loss>
class Search {
 public:
  Search(const Recipe& recipe, const Distribution& distribution)
      : recipe_(recipe),
        distribution_(distribution),
        steps_((1 << recipe.bits) - (recipe.narrow_range ? 2 : 1)) {}

  // `whole` is the final range of the extremes.
  Ends Run(Ends whole) {
    best_width_ = double{whole.max} - whole.min;
    if (best_width_ == 0) return whole;
    Try(whole, best_width_);

    // A little wider than the data, since zero has to be a level.
    const double widest = best_width_ * (1 + 1.0 / (steps_ - 1));
    for (int i = 0; i < kMostCoarseSteps; ++i) {
      // Once clipping costs this much, narrower grids only cost more.
      if (TryWidth(widest * std::exp2(-i * kCoarseOctaves)) > 4 * least_loss_ && i > 2) break;
    }
    for (const auto& [count, octaves] : kFinePasses) {
      const double centre = best_width_;
      for (int i = -count; i <= count; ++i) {
        const double width = centre * std::exp2(i * octaves);
        if (i != 0 && width <= widest) TryWidth(width);
      }
    }
    return best_;
  }

 private:
  double TryWidth(double width) {
    if (recipe_.IsSymmetric()) return Try(FinalEnds(recipe_, -width / 2, 0), width);
    const double scale = width / steps_;
    const double below = LevelsBelowZero(scale);
    return Try(FinalEnds(recipe_, -below * scale, (steps_ - below) * scale), width);
  }

  // On the convention's own grid, so that its nudging and limits count.
  double Try(Ends ends, double width) {
    const double loss = GridLoss<Loss>(distribution_.bins(), QuantizerOf(recipe_, ends).grid);
    if (loss < least_loss_) {
      least_loss_ = loss;
      best_ = ends;
      best_width_ = width;
    }
    return loss;
  }

  double LevelsBelowZero(double scale) const {
    // Only positions that waste no level on one side while clipping the other.
    const double for_min = std::clamp(std::ceil(-distribution_.min() / scale), 0.0, steps_);
    const double for_max =
        std::clamp(std::floor(steps_ - distribution_.max() / scale), 0.0, steps_);
    double low = std::min(for_min, for_max);
    double high = for_min;
    while (low < high) {
      const double middle = std::floor((low + high) / 2);
      const Lattice here = {scale, -middle, steps_ - middle};
      const Lattice lower = {scale, here.lo - 1, here.hi - 1};
      // The two differ only in their tails.
      const auto left = distribution_.Below(here.lo * scale);
      auto right = distribution_.Above(lower.hi * scale);
      if (!right.empty() && right.data() < left.data() + left.size()) right = right.subspan(1);
      const auto loss = [&](const Lattice& lattice) {
        return LatticeLoss<Loss>(left, lattice) + LatticeLoss<Loss>(right, lattice);
      };
      if (loss(lower) < loss(here)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  const Recipe& recipe_;
  const Distribution& distribution_;
  const double steps_;  // Between the lowest level and the highest.
  Ends best_;
  double best_width_ = 0;
  double least_loss_ = std::numeric_limits<double>::infinity();
};

// Returns the extremes as they are unless it finds better, so that they become minmax's range.
template <typename Loss>
std::pair<double, double> LeastLoss(const Recipe& recipe, const Distribution& even,
                                    const WeightedMoments& moments) {
  const std::optional<Distribution> exact = ExactValues(even, moments);
  const Distribution& values = exact ? *exact : even;
  // Under decay the extremes are averages, and serve only where they lie in the outermost bins.
  const double min = even.bins().front().Holds(moments.min) ? moments.min : values.min();
  const double max = even.bins().back().Holds(moments.max) ? moments.max : values.max();
  const Ends whole = FinalEnds(recipe, min, max);
  const Grid holder = QuantizerOf(recipe, whole).grid;
  if (MayBeLossless(values, holder)) return {min, max};

  const Ends best = Search<Loss>(recipe, values).Run(whole);
  const Grid challenger = QuantizerOf(recipe, FinalEnds(recipe, best.min, best.max)).grid;
  const Gain gain = GainOver<Loss>(holder, challenger, values.bins());
  // What is not known of values on a grid is the same for all, so it does not average out.
  const double sure_gain = exact ? gain.least : gain.AlmostSure();
  if (sure_gain <= kLeastGain * GridLoss<Loss>(values.bins(), holder)) return {min, max};
  return {best.min, best.max};
}

}  // namespace

std::pair<double, double> LeastLossRange(const Recipe& recipe, const Distribution& distribution,
                                         const WeightedMoments& moments) {
  return recipe.method == Method::kSmoothL1 ? LeastLoss<SmoothL1Loss>(recipe, distribution, moments)
                                            : LeastLoss<SquaredLoss>(recipe, distribution, moments);
}

}  // namespace calibrant
