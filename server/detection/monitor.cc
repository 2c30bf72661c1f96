#include "server/detection/monitor.h"

#include <algorithm>
#include <span>
#include <utility>

#include "server/detection/other_sources.h"
#include "server/detection/own_past.h"

namespace calibrant {
namespace {

// Sources can be compared only at steps that their tracks still hold, and one may lag behind the
// others. So tracks are longer than their own past needs, while the sources are few.
constexpr size_t kMostLevelsInTrack = 128;
constexpr size_t kLevelsInAllTracks = 2048;

// A review looks at every level. Each report until the next pays for so many.
constexpr int64_t kLevelsForEachReport = 2;

// A run makes a new attempt when a source goes back by so many steps, or when a new source begins
// at an old step after such a silence. Less may be only a delay.
constexpr int64_t kStepsBackInNewAttempt = 8;
constexpr std::chrono::seconds kSilenceBeforeNewAttempt(30);

size_t TextBytes(const Labels& labels) {
  size_t bytes = 0;
  for (const auto& [key, value] : labels) bytes += key.size() + value.size();
  return bytes;
}

}  // namespace

void Monitor::Add(const BatchReport& report, const Description& description) {
  const Spread values = Spread::Of(report.values);
  AddToTrack(report, values, description);
  if (report.is_numbered) {
    const auto non_finite = static_cast<double>(NonFiniteCount(report.values, description.role));
    state_.history.Add({report.step, report.step, values, non_finite,
                        report.profile.value_or(BatchProfile()), report.profile ? values.count : 0},
                       state_.symptoms);
  }
  if (--state_.reports_until_review <= 0) Review(description);
}

// One step back is a late batch. To go on from there is to resume from a checkpoint.
Track& Monitor::FollowSource(const BatchReport& report) {
  const auto [found, is_new] = state_.tracks.try_emplace(report.labels);
  Track& track = found->second;
  if (is_new) {
    const bool is_old_step =
        has_numbered_steps() && report.step <= state_.history.points().back().last_step;
    if (is_old_step && report.time - kSilenceBeforeNewAttempt > state_.last_seen)
      state_.attempt = report.time;
    track.attempt = state_.attempt;
  } else if (report.step > track.step && report.step <= track.levels.back().step) {
    if (track.levels.back().step - track.step >= kStepsBackInNewAttempt) {
      if (track.attempt == state_.attempt) state_.attempt = track.time;  // Else another was first.
      track.attempt = state_.attempt;
    }
    std::erase_if(track.levels, [&](const SourceLevel& each) { return each.step > track.step; });
    track.unbroken_from = std::min(track.unbroken_from, track.step);
  }
  track.step = report.step;
  track.time = state_.last_seen = report.time;
  return track;
}

void Monitor::AddToTrack(const BatchReport& report, const Spread& values,
                         const Description& description) {
  Track& track = FollowSource(report);
  std::vector<SourceLevel>& levels = track.levels;
  auto level = std::ranges::lower_bound(levels, report.step, {}, &SourceLevel::step);
  if (level == levels.end() || level->step != report.step)
    level = levels.insert(level, {report.step, report.time});

  const std::span<const SourceLevel> past(
      std::ranges::lower_bound(levels.begin(), level, track.unbroken_from, {}, &SourceLevel::step),
      level);
  const std::optional<Finding> finding = JudgeByOwnPast(report.values, values, past, description);
  level->values.Merge(values);
  if (!finding) return;

  const bool is_mask = finding->is_doubtful && description.role != Role::kGradient;
  const auto shows_it = [&](const SourceLevel& each) {
    return is_mask ? each.is_masked : each.flaw == finding->kind();
  };
  if (shows_it(*level)) return;  // An earlier batch of this step has said so.
  const bool goes_on = !past.empty() && shows_it(past.back());
  state_.symptoms.Add({.finding = *finding,
                       .step = goes_on ? past.back().step : report.step,
                       .last_step = report.step,
                       .labels = report.labels,
                       .source_count = goes_on ? 0 : 1,
                       .time = report.time,
                       .attempt = track.attempt});
  if (is_mask) {
    level->is_masked = true;
  } else if (level->flaw != IncidentKind::kNonFinite) {
    level->flaw = finding->kind();
  }
}

std::vector<Symptom> Monitor::Symptoms(const Description& description) const {
  SymptomLog log = state_.symptoms;
  CompareSources(description, log);
  return log.all();
}

std::optional<int64_t> Monitor::Stride() const {
  const std::vector<StepPoint>& points = state_.history.points();
  if (points.empty()) return std::nullopt;
  return points.size() == 1 ? 1 : points.back().step - points[points.size() - 2].last_step;
}

// Ranks may hold different shards of a weight or a gradient, which are not alike.
void Monitor::CompareSources(const Description& description, SymptomLog& log) const {
  const bool may_be_shards =
      description.role == Role::kWeight || description.role == Role::kGradient;
  if (may_be_shards || !has_numbered_steps()) return;
  for (Symptom& symptom : FindDivergentSources(state_.tracks)) log.Add(std::move(symptom));
}

// Compares the sources, and then lets their older levels go.
void Monitor::Review(const Description& description) {
  CompareSources(description, state_.symptoms);
  ForgetOldSources();
  const size_t length =
      std::clamp(has_numbered_steps() ? kLevelsInAllTracks / state_.tracks.size() : 0, kPastLevels,
                 kMostLevelsInTrack);
  const Landmarks landmarks = state_.symptoms.landmarks();
  int64_t level_count = 0;
  for (auto& [labels, track] : state_.tracks) {
    std::vector<SourceLevel>& levels = track.levels;
    const int64_t first_new = levels[levels.size() - std::min(levels.size(), length)].step;
    std::erase_if(levels, [&, current = track.step](const SourceLevel& each) {
      return each.step < first_new && each.step != current && !landmarks.IsNear(each.step);
    });
    track.unbroken_from = std::max(track.unbroken_from, first_new);
    level_count += std::ssize(levels);
  }
  state_.reports_until_review = level_count / kLevelsForEachReport;
}

void Monitor::ForgetOldSources() {
  Tracks& tracks = state_.tracks;
  size_t count = tracks.size();
  size_t bytes = 0;
  for (const auto& [labels, track] : tracks) bytes += TextBytes(labels);
  const auto fits = [&] { return count <= kMaxSources && bytes <= kMaxLabelBytes; };
  if (fits()) return;
  std::vector<Tracks::iterator> sources;
  for (auto each = tracks.begin(); each != tracks.end(); ++each) sources.push_back(each);
  std::ranges::stable_sort(sources, {}, [](auto each) { return each->second.time; });
  for (auto oldest = sources.begin(); count > 1 && !fits(); ++oldest, --count) {
    bytes -= TextBytes((*oldest)->first);
    tracks.erase(*oldest);
  }
}

}  // namespace calibrant
