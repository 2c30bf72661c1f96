// A grid is a width and, unless it is symmetric, how many of its levels lie below
// zero. Widths are searched from coarse to fine. For any one width the levels'
// spacing is set and only the clipping depends on that number, convexly, so
// bisection finds it.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/ranges/conventions.h"
#include "kernels/ranges/grid_loss.h"
#include "kernels/ranges/methods.h"
#include "kernels/scalar/loss.h"

namespace calibrant {
namespace {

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

  Ends Run() {
    const Ends whole = FinalEnds(recipe_, distribution_.min(), distribution_.max());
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

}  // namespace

std::pair<double, double> LeastLossRange(const Recipe& recipe, const Distribution& distribution) {
  const Ends ends = recipe.method == Method::kSmoothL1
                        ? Search<SmoothL1Loss>(recipe, distribution).Run()
                        : Search<SquaredLoss>(recipe, distribution).Run();
  return {ends.min, ends.max};
}

}  // namespace calibrant
