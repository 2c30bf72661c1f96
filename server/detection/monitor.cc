#include "server/detection/monitor.h"

#include <algorithm>
#include <functional>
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

// Reviews cost as much as the tracks are long, so they come after this part of that many batches.
constexpr int64_t kLevelsForEachReport = 2;

}  // namespace

void Monitor::Add(const Report& report, const Description& description) {
  const Spread values = Spread::Of(report.values);
  AddToTrack(report, values, description);
  if (report.is_numbered) {
    const auto non_finite = static_cast<double>(report.values.nan_count + report.values.inf_count);
    state_.history.Add({report.step, report.step, values, non_finite,
                        report.profile.value_or(Profile()), report.profile ? values.count : 0},
                       state_.symptoms);
  }
  if (--state_.reports_until_review <= 0) Review(description);
}

void Monitor::AddToTrack(const Report& report, const Spread& values,
                         const Description& description) {
  Track& track = state_.tracks[report.labels];
  std::vector<Level>& levels = track.levels;
  auto level = std::ranges::lower_bound(levels, report.step, {}, &Level::step);
  // One step back is a late batch. To go on from there is to resume from a checkpoint.
  if (report.step > track.step) level = levels.erase(level, levels.end());
  track.step = report.step;
  track.time = report.time;
  if (level == levels.end() || level->step != report.step)
    level = levels.insert(level, {report.step, report.time});

  const std::span<const Level> past(levels.begin(), level);
  const std::optional<Finding> finding = JudgeByOwnPast(report.values, values, past, description);
  level->values.Merge(values);
  if (!finding) return;

  const bool is_mask = finding->is_doubtful && description.role != Role::kGradient;
  const auto shows_it = [&](const Level& each) {
    return is_mask ? each.is_masked : each.flaw == finding->kind();
  };
  if (shows_it(*level)) return;  // An earlier batch of this step has said so.
  const bool goes_on = !past.empty() && shows_it(past.back());
  state_.symptoms.Add({.finding = *finding,
                       .step = goes_on ? past.back().step : report.step,
                       .last_step = report.step,
                       .labels = report.labels,
                       .source_count = goes_on ? 0 : 1,
                       .time = report.time});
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

// Ranks may hold different shards of a weight or a gradient, which are not alike.
void Monitor::CompareSources(const Description& description, SymptomLog& log) const {
  const bool may_be_shards =
      description.role == Role::kWeight || description.role == Role::kGradient;
  if (may_be_shards || state_.history.points().empty()) return;
  for (Symptom& symptom : FindDivergentSources(state_.tracks)) log.Add(std::move(symptom));
}

// Compares the sources, and then lets their older levels go.
void Monitor::Review(const Description& description) {
  CompareSources(description, state_.symptoms);
  ForgetOldSources();
  const size_t length =
      state_.history.points().empty()
          ? kPastLevels
          : std::clamp(kLevelsInAllTracks / state_.tracks.size(), kPastLevels, kMostLevelsInTrack);
  const Landmarks landmarks = state_.symptoms.landmarks();
  int64_t level_count = 0;
  for (auto& [labels, track] : state_.tracks) {
    std::vector<Level>& levels = track.levels;
    const int64_t first_new = levels[levels.size() - std::min(levels.size(), length)].step;
    std::erase_if(levels, [&](const Level& each) {
      return each.step < first_new && each.step != track.step && !landmarks.IsNear(each.step);
    });
    level_count += std::ssize(levels);
  }
  state_.reports_until_review = level_count / kLevelsForEachReport;
}

void Monitor::ForgetOldSources() {
  Tracks& tracks = state_.tracks;
  if (tracks.size() <= kMaxSources) return;
  std::vector<Tracks::iterator> sources;
  for (auto each = tracks.begin(); each != tracks.end(); ++each) sources.push_back(each);
  std::ranges::stable_sort(sources, std::greater(), [](auto each) { return each->second.time; });
  for (size_t i = kMaxSources; i < sources.size(); ++i) tracks.erase(sources[i]);
}

}  // namespace calibrant
