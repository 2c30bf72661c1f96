#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/ranges/methods.h"

namespace calibrant {
namespace {

struct Point {
  double value;
  double weight;
};

// The nearest rank: the first point with `share` of the weight at or below it.
double Quantile(const std::vector<Point>& points, double total, double share) {
  // A share such as 0.9999 is not exact, and must not pass a whole rank for it.
  const double rank = (share - 1e-15) * total;
  double seen = 0;
  for (const Point& point : points) {
    seen += point.weight;
    if (seen >= rank) return point.value;
  }
  return points.back().value;
}

}  // namespace

std::pair<double, double> PercentileRange(const Recipe& recipe, const Distribution& distribution) {
  if (recipe.percentile == 100) return {distribution.min(), distribution.max()};
  std::vector<Point> points;
  for (const Distribution::Bin& bin : distribution.bins()) {
    points.push_back({recipe.IsSymmetric() ? std::abs(bin.centre) : bin.centre, bin.weight});
  }
  const double total = distribution.total();
  const double rest = (100 - recipe.percentile) / 100;
  if (!recipe.IsSymmetric())
    return {Quantile(points, total, rest / 2), Quantile(points, total, 1 - rest / 2)};
  std::ranges::stable_sort(points, {}, &Point::value);
  const double threshold = Quantile(points, total, 1 - rest);
  return {-threshold, threshold};
}

}  // namespace calibrant
