#include "server/fleet/surveyor.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

#include "server/fleet/census.h"
#include "server/journal/source_table.h"

namespace calibrant {
namespace {

// Ingest rates are over this long.
constexpr std::chrono::seconds kRateTime(30);

// A source with a few labels, in the last survey, in the next, and as it is read.
constexpr int64_t kUsualSourceBytes = 2 << 10;

// Sources get this part of the survey's memory, and tensors the rest.
constexpr int64_t kSourcesShare = 4;

}  // namespace

absl::Status Surveyor::Update(Time now, const Pause& pause, Pace& pace) {
  Store& store = loader_.store();
  const std::shared_ptr<const Survey> last = latest();
  auto next = std::make_shared<Survey>();
  next->time = now;
  // First, since rates take these totals to be of `now`.
  ASSIGN_OR_RETURN(auto sources, ReadSources(*next));
  ASSIGN_OR_RETURN(const StoreClock clock, ReadClock(store));
  ASSIGN_OR_RETURN(next->snapshots, AllSnapshots(store));

  Census census(loader_, *last, *next, options_.max_bytes - options_.max_bytes / kSourcesShare,
                pause, pace);
  const bool has_only_edits = surveyed_through_ && surveyed_through_->replaced == clock.replaced;
  ASSIGN_OR_RETURN(const Census::Views views,
                   has_only_edits ? census.OfChanges(surveyed_through_->number) : census.OfAll());

  std::vector<std::shared_ptr<const SurveyedScope>> scopes;
  for (const auto& [prefix, view] : views) {
    SurveyedScope scope = {prefix, view, std::move(sources[prefix])};
    view->SortAll();
    FindQuietSources(scope.sources, now);
    scope.values_per_second = RateOf(scope, now);
    const std::string& pattern = options_.tensor_metrics;
    for (size_t i = 0; !pattern.empty() && i < view->rows().size(); ++i) {
      const TensorHealth& row = *view->rows()[i];
      if (fnmatch(pattern.c_str(), row.name.c_str(), 0) == 0) next->with_metrics.push_back(&row);
    }
    scopes.push_back(next->scopes[prefix] = std::make_shared<SurveyedScope>(std::move(scope)));
    if (!pause()) return absl::CancelledError();
  }
  next->overview = std::make_shared<Overview>(std::move(scopes));
  std::erase_if(value_counts_, [&](const auto& each) { return !views.contains(each.first); });

  surveyed_through_ = clock;
  const std::lock_guard lock(mu_);
  latest_ = std::move(next);
  return absl::OkStatus();
}

std::shared_ptr<const Survey> Surveyor::latest() const {
  const std::lock_guard lock(mu_);
  return latest_;
}

absl::StatusOr<std::map<std::string, std::vector<Source>>> Surveyor::ReadSources(
    Survey& next) const {
  const int64_t max_bytes = options_.max_bytes / kSourcesShare;
  const int64_t room = max_bytes / kUsualSourceBytes;
  ASSIGN_OR_RETURN(const std::vector<SourceRecord> records,
                   ListSources(loader_.store(), std::min(options_.max_sources, room)));
  next.leaves_out_sources = room < options_.max_sources && std::ssize(records) == room;
  std::map<std::string, std::vector<Source>> sources;
  for (const SourceRecord& each : records)
    sources[each.top_prefix].push_back({DecodeLabels(each.labels), each.totals});
  return sources;
}

std::optional<double> Surveyor::RateOf(const SurveyedScope& scope, Time now) {
  int64_t count = 0;
  for (const Source& source : scope.sources) count = AddCounts(count, source.totals.value_count);
  auto& counts = value_counts_[scope.prefix];
  if (!counts.empty() && count < counts.back().second) counts.clear();  // Sources have expired.
  counts.emplace_back(now, count);
  while (counts.size() > 2 && now - counts[1].first >= kRateTime) counts.pop_front();
  const std::chrono::duration<double> time = now - counts.front().first;
  if (time.count() <= 0) return std::nullopt;
  return static_cast<double>(count - counts.front().second) / time.count();
}

}  // namespace calibrant
