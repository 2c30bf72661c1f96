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

// Keeps its newest steps open to more data. Under last(n) an older step is forgotten, and under
// decay it joins a weighted tail. Adding a summary takes time for the size of that summary, and not
// of the window. Not thread-safe.
class Window {
 public:
  using Steps = std::map<int64_t, Summary>;

  // The closed steps under decay, weighted as seen from the oldest open step.
  struct Tail {
    Digest digest;
    // A factor on all its histograms' counts, so that a step need not touch each to age it.
    double histogram_scale = 1;
  };

  explicit Window(WindowSpec spec = {}) : spec_(spec) {}
  Window(WindowSpec spec, Steps steps, Tail tail);

  const Steps& steps() const { return open_; }
  const Tail& tail() const { return tail_; }

  // `step` is not negative and not late. All summaries have the same form.
  void Add(int64_t step, const Summary& summary);

  // Leaves the window, bit for bit, as if `summary` had been merged into that of the latest Add.
  void Extend(const Summary& summary);

  Digest Read(bool with_histograms) const;

  // Adds the histogram that Read would give at `index` to `sum`.
  void AddHistogram(int64_t index, WeightedHistogram& sum) const;

  // Roughly, in memory.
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
