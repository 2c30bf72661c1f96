#include "server/fleet/health.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "server/queries/describe.h"

namespace calibrant {
namespace {

constexpr double kMuchDrift = 0.1;
constexpr double kMuchClipping = 0.05;

// Two samples of one distribution differ by more than this, times sqrt(1/n + 1/m), once in 10^5.
constexpr double kChanceDrift = 2.5;

Reading ReadAll(const LoadedTensor& tensor) {
  Reading reading = ReadingOf(tensor.outline, tensor.contents, {.histograms = true, .trace = true});
  reading.memory = tensor.memory;
  return reading;
}

// None if the snapshot lacks the tensor, or cannot give it.
absl::StatusOr<std::optional<Reading>> ReadBaseline(const Loader& loader,
                                                    const SnapshotRecord& baseline,
                                                    std::string_view key, Pace& pace) {
  const auto tensor = loader.Load(baseline.id, key, {.contents = true}, pace);
  if (IsServersFault(tensor.status())) return tensor.status();
  return tensor.ok() && *tensor ? std::optional(ReadAll(**tensor)) : std::nullopt;
}

// Its non-finite values are a loss scaler's, or else part of an incident.
bool MayOverflow(const TensorHealth& health) {
  return health.is_training && health.role == Role::kGradient;
}

TensorHealth HealthOf(const Reading& reading, const Stats& stats) {
  const TensorRecord& record = reading.record;
  TensorHealth health = {
      .name = record.name,
      .role = record.settings.description.role,
      .order = record.settings.description.order,
      .first_seen = reading.trace->first_seen,
      .last_seen = reading.trace->last_seen,
      .count = stats.count,
      .non_finite_count = NonFiniteCount(reading.digest.total, record.settings.description.role),
      .late_count = stats.late_count,
      .last_step = stats.last_step,
      .sqnr_db = stats.sqnr_db,
      .clipped_fraction = stats.clipped_fraction,
      .damage = stats.settings.description.damage,
      .estimated_damage = stats.estimated_damage,
      .is_training = record.settings.description.training == true};
  if (health.role == Role::kInput && record.settings.axis == -1)
    health.token_count = reading.digest.total.total() / std::max<int64_t>(record.channel_count, 1);
  if (stats.count == 0) return health;
  health.min = stats.min;
  health.max = stats.max;
  health.mean = stats.mean;
  health.std = stats.std;
  if (!stats.range) return health;
  health.range_min = std::ranges::min(stats.range->min);
  health.range_max = std::ranges::max(stats.range->max);
  return health;
}

std::optional<Origin> LatestExtreme(const Trace& trace) {
  if (!trace.min_origin || !trace.max_origin) return std::nullopt;
  return trace.min_origin->time > trace.max_origin->time ? trace.min_origin : trace.max_origin;
}

bool IsBeyondChance(double drift, const Reading& now, const Reading& then) {
  const auto before = static_cast<double>(then.digest.total.count);
  auto since = static_cast<double>(now.digest.total.count);
  if (now.record.settings.window.kind == WindowSpec::Kind::kAll && since > before) since -= before;
  return drift > kChanceDrift * std::sqrt(1 / before + 1 / since);
}

absl::StatusOr<std::optional<TensorHealth>> AssessSound(const Loader& loader, std::string_view key,
                                                        const SnapshotRecord* baseline,
                                                        Pace& pace) {
  ASSIGN_OR_RETURN(std::optional<LoadedTensor> tensor,
                   loader.Load(kCurrent, key, {.contents = true, .monitor = true}, pace));
  if (!tensor) return std::nullopt;
  Reading now = ReadAll(*tensor);
  ASSIGN_OR_RETURN(const Stats stats, Describe(now, {}, pace));
  TensorHealth health = HealthOf(now, stats);
  health.has_steps = tensor->monitor->has_numbered_steps();
  if (std::optional<TensorSymptoms> found = tensor->Symptoms())
    health.symptoms = std::make_shared<TensorSymptoms>(*std::move(found));
  tensor.reset();
  const auto report = [&](ProblemKind kind, std::optional<double> value,
                          const std::optional<Origin>& origin = {}, const std::string& tag = "") {
    health.problems.push_back(
        {kind, std::string(TopPrefixOf(key)), health.name, value, tag, origin});
  };

  const Trace& trace = *now.trace;
  if (health.non_finite_count > 0 && !MayOverflow(health))
    report(ProblemKind::kNonFinite, health.non_finite_count, trace.non_finite_origin);
  if (baseline != nullptr) {
    RETURN_IF_ERROR(PoolChannels(now, pace));
    ASSIGN_OR_RETURN(std::optional<Reading> then, ReadBaseline(loader, *baseline, key, pace));
    if (then) {
      RETURN_IF_ERROR(PoolChannels(*then, pace));
      if (const std::optional<Drift> drift = DriftOf(now, *then)) {
        health.drift = drift->distance;
        health.drift_from_moments = drift->from_moments;
      }
    }
    if (!health.is_training && health.drift > kMuchDrift &&
        IsBeyondChance(*health.drift, now, *then)) {
      report(ProblemKind::kDrift, health.drift, LatestExtreme(trace), baseline->snapshot.tag);
      health.problems.back().from_moments = health.drift_from_moments;
    }
  }
  if (health.clipped_fraction > kMuchClipping)
    report(ProblemKind::kClipping, health.clipped_fraction, LatestExtreme(trace));
  if (health.late_count > 0) report(ProblemKind::kLate, health.late_count);
  if (health.count == 0 && health.non_finite_count == 0) report(ProblemKind::kNoData, std::nullopt);
  return health;
}

}  // namespace

absl::StatusOr<std::optional<TensorHealth>> Assess(const Loader& loader,
                                                   const TensorVersion& tensor,
                                                   const SnapshotRecord* baseline, Pace& pace) {
  absl::StatusOr<std::optional<TensorHealth>> result =
      AssessSound(loader, tensor.key, baseline, pace);
  if (IsServersFault(result.status())) return result;
  // One that is too large for this server's memory has a row without figures.
  TensorHealth unread = {.name = tensor.key};
  if (!absl::IsResourceExhausted(result.status()))
    unread.problems = {{ProblemKind::kDamaged, std::string(TopPrefixOf(tensor.key)), tensor.key}};
  std::optional<TensorHealth> health = std::move(result).value_or(std::move(unread));
  if (!health) return std::nullopt;
  health->stored = tensor;
  health->baseline_id = baseline != nullptr ? baseline->id : 0;
  return health;
}

}  // namespace calibrant
