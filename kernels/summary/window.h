// A bounded map from step to summary.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "kernels/summary/digest.h"
#include "kernels/summary/summary.h"
#include "kernels/summary/window_spec.h"

namespace calibrant {

// The most values that a window counts. Two such counts can be added without overflow.
inline constexpr int64_t kMaxWindowValues = (int64_t{1} << 62) - 1;

// A window keeps a summary for each of its newest steps, which are open: they can take more data.
// When a step closes, a last:N window forgets it, and a decay window adds it to a weighted tail.
// The time to add a summary follows the size of that summary, and not of the window. Not
// thread-safe.
class Window {
 public:
  using Steps = std::map<int64_t, Summary>;

  // The closed steps under decay, weighted as seen from the oldest open step.
  struct Tail {
    Digest digest;
    // A factor on every count in the tail's histograms, so that aging the tail need not touch each
    // count.
    double histogram_scale = 1;
  };

  explicit Window(WindowSpec spec = {}) : spec_(spec) {}
  Window(WindowSpec spec, Steps steps, Tail tail);

  const Steps& steps() const { return open_; }
  const Tail& tail() const { return tail_; }

  // `step` must not be negative, or older than the open steps (see WindowSpec::IsLate). All
  // summaries must have the same numbers of channels and of histograms.
  void Add(int64_t step, const Summary& summary);

  // Leaves the window, bit for bit, as if `summary` had been merged into that of the latest Add.
  void Extend(const Summary& summary);

  Digest Read(bool with_histograms) const;

  // Adds the histogram that Read would give at `index` to `sum`.
  void AddHistogram(int64_t index, WeightedHistogram& sum) const;

  // Returns roughly how many bytes of memory the window takes.
  int64_t Bytes() const;

 private:
  // What Extend needs, since sums round differently when they are merged in another order.
  struct LatestAdd {
    int64_t slot = 0;
    std::vector<Moments> before;  // The step's channels.
    std::vector<Moments> added;
    std::vector<TrialSums> trials_before;
    std::vector<TrialSums> trials_added;
  };

  double Weight(int64_t step, int64_t newest) const;
  double TailWeight() const { return Weight(open_.begin()->first, open_.rbegin()->first); }
  void CloseOldestStep();
  void AddToTail(const Summary& closed, double weight);

  WindowSpec spec_;
  Steps open_;
  Tail tail_;
  LatestAdd latest_;
  int64_t bytes_ = 0;  // Of the open steps and the tail.
};

}  // namespace calibrant
