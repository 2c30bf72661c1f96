// Which steps a tensor's statistics cover.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace calibrant {

// The default covers everything seen.
struct WindowSpec {
  enum class Kind { kAll, kLast, kDecay };

  static constexpr int kMaxSteps = 4096;
  static constexpr int kOpenDecaySteps = 8;

  Kind kind = Kind::kAll;
  int steps = 0;     // For kLast.
  double decay = 0;  // For kDecay.

  // The newest `steps` distinct steps.
  static WindowSpec Last(int steps) { return {.kind = Kind::kLast, .steps = steps}; }

  // Step s weighs decay^(newest - s).
  static WindowSpec Decay(double decay) { return {.kind = Kind::kDecay, .decay = decay}; }

  // How many of the newest steps are open to more data.
  size_t OpenSteps() const {
    return kind == Kind::kLast ? steps : kind == Kind::kDecay ? kOpenDecaySteps : 1;
  }

  // The open step that takes the data of `step`. A window over everything has only step 0.
  int64_t SlotOf(int64_t step) const { return kind == Kind::kAll ? 0 : step; }

  // Whether `step` is too late for the window: it is older than all the `open` steps, and there is
  // no room to open another.
  template <typename T>
  bool IsLate(int64_t step, const std::map<int64_t, T>& open) const {
    return open.size() >= OpenSteps() && SlotOf(step) < open.begin()->first;
  }

  // Reads what ToString writes: "all", "last:8" or "decay:0.999".
  static absl::StatusOr<WindowSpec> Parse(std::string_view text);
  std::string ToString() const;

  absl::Status Validate() const;
  bool operator==(const WindowSpec&) const = default;
};

}  // namespace calibrant
