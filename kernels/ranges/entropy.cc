// With P the first `cut` bins and the tail added to the last, Q those bins
// without the tail and flattened in groups, N the total of P and M that of Q:
//
//   N KL(P || Q) = sum of p log p - sum of p log q + N log(M / N)
//
// Within a group q is constant, so prefix sums make a cut cost one step for
// each group instead of one for each bin.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/ranges/methods.h"

namespace calibrant {
namespace {

constexpr int kBins = 2048;
constexpr int kLeastCut = 128;

// Otherwise data that lies away from zero is cut at its first bin.
constexpr double kMostClipped = 0.01;

double XLogX(double x) { return x > 0 ? x * std::log(x) : 0; }

// |x| spread over kBins equal bins up to `top`.
class Magnitudes {
 public:
  Magnitudes(const Distribution& distribution, double top) {
    double reached = 0;
    for (int i = 0; i < kBins; ++i) {
      const double edge = top * (i + 1) / kBins;
      const double inside = i + 1 == kBins
                                ? distribution.total()
                                : distribution.WeightBelow(edge) - distribution.WeightBelow(-edge);
      counts_[i] = std::rint(inside) - std::exchange(reached, std::rint(inside));
    }
    counts_[0] = counts_[1];  // Zeros quantize exactly, and would outweigh all else.
    for (int i = 0; i < kBins; ++i) {
      below_[i + 1] = below_[i] + counts_[i];
      entropy_below_[i + 1] = entropy_below_[i] + XLogX(counts_[i]);
      filled_below_[i + 1] = filled_below_[i] + (counts_[i] > 0 ? 1 : 0);
    }
  }

  double total() const { return below_[kBins]; }
  double Tail(int cut) const { return total() - below_[cut]; }

  double Divergence(int cut, int groups) {
    const double tail = Tail(cut);
    const double last = counts_[cut - 1];
    if (tail > 0 && last == 0) return std::numeric_limits<double>::infinity();
    groups = std::min(groups, cut);  // More would only be empty.
    double cross = 0;
    double log_q = 0;
    for (int group = 1, begin = 0; group <= groups; ++group) {
      const int end = (group * cut + groups - 1) / groups;
      log_q = LogOfMean(begin, end);
      cross += (below_[end] - below_[begin]) * log_q;
      begin = end;
    }
    const double own = entropy_below_[cut - 1] + XLogX(last + tail);
    return (own - cross - tail * log_q) / total() + std::log(below_[cut] / total());
  }

 private:
  // Over the non-empty bins, or 0 without any. Cuts share most of their groups.
  double LogOfMean(int begin, int end) {
    Memo& memo = memos_[begin];
    if (memo.end != end) {
      const int filled = filled_below_[end] - filled_below_[begin];
      memo = {end, filled > 0 ? std::log((below_[end] - below_[begin]) / filled) : 0};
    }
    return memo.log;
  }

  struct Memo {
    int end = 0;
    double log = 0;
  };

  std::array<double, kBins> counts_ = {};
  std::array<double, kBins + 1> below_ = {};
  std::array<double, kBins + 1> entropy_below_ = {};
  std::array<int, kBins + 1> filled_below_ = {};
  std::array<Memo, kBins> memos_;
};

}  // namespace

std::pair<double, double> EntropyRange(const Recipe& recipe, const Distribution& distribution) {
  const bool has_negatives = distribution.min() < 0;
  const double top = std::max(-distribution.min(), distribution.max());
  const int groups = 1 << (has_negatives ? recipe.bits - 1 : recipe.bits);
  Magnitudes magnitudes(distribution, top);
  const double most_clipped = kMostClipped * std::min(magnitudes.total(), distribution.total());

  int best_cut = kBins;
  double least = std::numeric_limits<double>::infinity();
  for (int cut = kBins;
       cut >= kLeastCut && most_clipped > 0 && magnitudes.Tail(cut) <= most_clipped; --cut) {
    // The last cut wins a tie, and rounding must not break one.
    if (const double divergence = magnitudes.Divergence(cut, groups); divergence < least - 1e-12) {
      least = divergence;
      best_cut = cut;
    }
  }
  const double threshold = top * best_cut / kBins;
  return {has_negatives ? -threshold : 0, threshold};
}

}  // namespace calibrant
