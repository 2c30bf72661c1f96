#include "server/state/monitor_coding.h"

#include <algorithm>
#include <utility>

#include "common/protos.h"
#include "kernels/summary/encoding.h"
#include "server/state/field_coding.h"

namespace calibrant {
namespace {

absl::Status DamagedMonitor() { return DataLoss("its stored history of steps is damaged"); }

void PutSpread(const Spread& values, store::Spread& proto) {
  proto.set_count(values.count);
  proto.set_mean(values.mean);
  proto.set_std(values.std);
  proto.set_min(values.min);
  proto.set_max(values.max);
}

Spread SpreadOf(const store::Spread& proto) {
  return {proto.count(), proto.mean(), proto.std(), proto.min(), proto.max()};
}

void PutTrack(const Track& track, store::Track& proto) {
  proto.set_step(track.step);
  proto.set_time(Nanoseconds(track.time));
  proto.set_unbroken_from(track.unbroken_from);
  proto.set_attempt(Nanoseconds(track.attempt));
  for (const SourceLevel& level : track.levels) {
    store::Track::Level& added = *proto.add_levels();
    added.set_step(level.step);
    added.set_time(Nanoseconds(level.time));
    PutSpread(level.values, *added.mutable_values());
    if (level.flaw) added.set_flaw(static_cast<int>(*level.flaw));
    added.set_is_masked(level.is_masked);
  }
}

absl::StatusOr<Track> TrackOf(const store::Track& proto) {
  Track track = {.step = proto.step(),
                 .time = TimeOfNanoseconds(proto.time()),
                 .unbroken_from = proto.unbroken_from(),
                 .attempt = TimeOfNanoseconds(proto.attempt())};
  track.levels.reserve(proto.levels_size());
  for (const store::Track::Level& level : proto.levels()) {
    const auto flaw = OptionalEnumOf<IncidentKind>("flaw", level.flaw());
    const Spread values = SpreadOf(level.values());
    const bool ascends = track.levels.empty() || track.levels.back().step < level.step();
    if (!flaw.ok() || !values.IsSound() || !IsStep(level.step()) || !ascends)
      return DamagedMonitor();
    track.levels.push_back(
        {level.step(), TimeOfNanoseconds(level.time()), values, *flaw, level.is_masked()});
  }
  if (track.levels.empty() || !IsStep(track.step)) return DamagedMonitor();
  return track;
}

void PutSymptom(const Symptom& symptom, store::Symptom& proto) {
  proto.set_sign(static_cast<int>(symptom.finding.evidence));
  proto.set_value(symptom.finding.value);
  proto.set_is_doubtful(symptom.finding.is_doubtful);
  proto.set_step(symptom.step);
  proto.set_last_step(symptom.last_step);
  PutLabels(symptom.labels, *proto.mutable_source());
  proto.set_source_count(symptom.source_count);
  proto.set_time(Nanoseconds(symptom.time));
  proto.set_attempt(Nanoseconds(symptom.attempt));
}

absl::StatusOr<Symptom> SymptomOf(const store::Symptom& proto) {
  if (proto.sign() < 1 || proto.sign() > static_cast<int>(Evidence::kLast) ||
      !IsStep(proto.step()) || !IsStep(proto.last_step()) ||
      !std::in_range<uint32_t>(proto.source_count())) {
    return DamagedMonitor();
  }
  return Symptom{{static_cast<Evidence>(proto.sign()), proto.value(), proto.is_doubtful()},
                 proto.step(),
                 proto.last_step(),
                 LabelsOf(proto.source()),
                 proto.source_count(),
                 TimeOfNanoseconds(proto.time()),
                 TimeOfNanoseconds(proto.attempt())};
}

void PutPoint(const StepPoint& point, store::StepPoint& proto) {
  proto.set_step(point.step);
  proto.set_last_step(point.last_step);
  PutSpread(point.values, *proto.mutable_values());
  proto.set_non_finite_count(point.non_finite_count);
  if (point.profiled_count > 0) PutProfile(point.profile, *proto.mutable_profile());
  proto.set_profiled_count(point.profiled_count);
}

absl::StatusOr<StepHistory> HistoryOf(const store::Monitor& proto) {
  std::vector<StepPoint> points;
  points.reserve(proto.history_size());
  for (const store::StepPoint& point : proto.history()) {
    const int64_t before = points.empty() ? -1 : points.back().last_step;
    points.push_back({point.step(), point.last_step(), SpreadOf(point.values()),
                      point.non_finite_count(), ProfileOf(point.profile()).value_or(BatchProfile()),
                      point.profiled_count()});
    if (point.step() <= before || point.last_step() < point.step() || !IsStep(point.last_step()) ||
        !points.back().values.IsSound()) {
      return DamagedMonitor();
    }
  }
  return StepHistory(std::move(points));
}

}  // namespace

std::string EncodeMonitor(const Monitor& monitor) {
  const Monitor::State& state = monitor.state();
  google::protobuf::Arena arena;
  auto& proto = *google::protobuf::Arena::Create<store::Monitor>(&arena);
  for (const auto& [labels, track] : state.tracks) {
    store::Track& added = *proto.add_tracks();
    PutLabels(labels, *added.mutable_source());
    PutTrack(track, added);
  }
  for (const Symptom& symptom : state.symptoms.all()) PutSymptom(symptom, *proto.add_symptoms());
  for (const StepPoint& point : state.history.points()) PutPoint(point, *proto.add_history());
  proto.set_reports_until_review(state.reports_until_review);
  proto.set_attempt(Nanoseconds(state.attempt));
  proto.set_last_seen(Nanoseconds(state.last_seen));
  return WithChecksum(proto.SerializeAsString());
}

absl::StatusOr<Monitor> DecodeMonitor(std::string_view bytes) {
  const std::optional<std::string_view> checked = WithoutChecksum(bytes);
  google::protobuf::Arena arena;
  auto& proto = *google::protobuf::Arena::Create<store::Monitor>(&arena);
  if (!checked || !proto.ParseFromArray(checked->data(), static_cast<int>(checked->size())) ||
      proto.reports_until_review() < 0) {
    return DamagedMonitor();
  }
  Monitor::State state = {.reports_until_review = proto.reports_until_review(),
                          .attempt = TimeOfNanoseconds(proto.attempt()),
                          .last_seen = TimeOfNanoseconds(proto.last_seen())};
  for (const store::Track& track : proto.tracks()) {
    ASSIGN_OR_RETURN(state.tracks[LabelsOf(track.source())], TrackOf(track));
  }
  std::vector<Symptom> symptoms;
  for (const store::Symptom& symptom : proto.symptoms()) {
    ASSIGN_OR_RETURN(symptoms.emplace_back(), SymptomOf(symptom));
  }
  if (!std::ranges::is_sorted(symptoms, {}, &Symptom::step)) return DamagedMonitor();
  state.symptoms = SymptomLog(std::move(symptoms));
  ASSIGN_OR_RETURN(state.history, HistoryOf(proto));
  return Monitor(std::move(state));
}

}  // namespace calibrant
