// Which steps a name's statistics cover.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace calibrant {

// The default covers everything seen.
struct WindowSpec {
  enum class Kind { kAll, kLast, kDecay };

  static constexpr int kMaxSteps = 4096;

  Kind kind = Kind::kAll;
  int steps = 0;     // For kLast.
  double decay = 0;  // For kDecay.

  // The newest `steps` distinct steps.
  static WindowSpec Last(int steps) { return {.kind = Kind::kLast, .steps = steps}; }

  // Step s weighs decay^(newest - s).
  static WindowSpec Decay(double decay) { return {.kind = Kind::kDecay, .decay = decay}; }

  // Reads what ToString writes: "all", "last:8" or "decay:0.999".
  static absl::StatusOr<WindowSpec> Parse(std::string_view text);
  std::string ToString() const;

  absl::Status Validate() const;
  bool operator==(const WindowSpec&) const = default;
};

}  // namespace calibrant
