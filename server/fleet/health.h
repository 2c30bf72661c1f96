// How one tensor is doing.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/trace.h"
#include "kernels/base/enum_names.h"
#include "server/store/client_rows.h"
#include "server/store/snapshot_rows.h"
#include "server/tensors/loader.h"

namespace calibrant {

// The kinds are in order of gravity, the gravest first.
enum class ProblemKind { kNonFinite, kDrift, kClipping, kLate, kNoData, kQuietSource, kDamaged };

template <>
struct EnumNames<ProblemKind> {
  static constexpr std::pair<ProblemKind, std::string_view> kAll[] = {
      {ProblemKind::kNonFinite, "non_finite"}, {ProblemKind::kDrift, "drift"},
      {ProblemKind::kClipping, "clipping"},    {ProblemKind::kLate, "late"},
      {ProblemKind::kNoData, "no_data"},       {ProblemKind::kQuietSource, "quiet_source"},
      {ProblemKind::kDamaged, "damaged"}};
};

struct Problem {
  ProblemKind kind;
  std::string top_prefix;
  std::string name;  // Empty if the problem is a source's and not a tensor's.
  std::optional<double> value;
  std::string snapshot;
  std::optional<Origin> origin;
  bool from_moments = false;  // Whether a drift is an estimate from the moments.
};

// One tensor's row in the dashboard. The figures are over all channels, and by the tensor's own
// recipe.
struct TensorHealth {
  TensorVersion stored;
  int64_t baseline_id = 0;  // The snapshot that `drift` is against, or 0.
  std::string name;
  std::optional<Role> role;
  std::optional<int64_t> order;
  Time first_seen;
  std::optional<Time> last_seen;
  int64_t count = 0;
  int64_t non_finite_count = 0;
  int64_t late_count = 0;
  std::optional<int64_t> last_step;
  std::optional<double> min;
  std::optional<double> max;
  std::optional<double> mean;
  std::optional<double> std;
  std::optional<double> range_min;
  std::optional<double> range_max;
  std::optional<double> sqnr_db;
  std::optional<double> clipped_fraction;
  std::optional<double> drift;
  bool drift_from_moments = false;
  std::optional<double> damage;
  std::optional<double> estimated_damage;
  std::optional<int64_t> token_count;  // Only for an input whose channel axis is -1.
  bool is_training = false;
  bool has_steps = false;  // Whether its clients have numbered their steps.
  std::vector<Problem> problems;
  std::shared_ptr<const TensorSymptoms> symptoms;  // Null without symptoms.
};

// Assesses one tensor. It reads the store directly, so it takes no tensor's lock and evicts little
// from the cache. Returns none if the tensor no longer exists. `baseline` is the snapshot to
// measure drift against, and may be null.
absl::StatusOr<std::optional<TensorHealth>> Assess(const Loader& loader,
                                                   const TensorVersion& tensor,
                                                   const SnapshotRecord* baseline, Pace& pace);

}  // namespace calibrant
