#include "server/fleet/surveyor.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

#include "server/registry/source_table.h"

namespace calibrant {
namespace {

constexpr int kPageSize = 1000;

// Ingest rates are over this long.
constexpr std::chrono::seconds kRateTime(30);

// The newest snapshot of each scope that has any.
class Baselines {
 public:
  explicit Baselines(const std::vector<SnapshotRecord>& newest_first) {
    for (const SnapshotRecord& each : newest_first) by_prefix_.emplace(each.prefix(), &each);
  }

  // The newest that covers `key`, or null.
  const SnapshotRecord* For(std::string_view key) const {
    const SnapshotRecord* newest = nullptr;
    size_t length = 0;
    do {
      const auto found = by_prefix_.find(key.substr(0, length));
      if (found != by_prefix_.end() && (newest == nullptr || found->second->id > newest->id))
        newest = found->second;
      length = key.find('/', length) + 1;
    } while (length != 0);
    return newest;
  }

 private:
  std::map<std::string, const SnapshotRecord*, std::less<>> by_prefix_;
};

// Null if the name is new.
std::shared_ptr<const Health> RowIn(const Survey& survey, std::string_view key) {
  const auto scope = survey.scopes.find(TopPrefixOf(key));
  return scope == survey.scopes.end() ? nullptr : scope->second->view->Find(key);
}

}  // namespace

absl::Status Surveyor::Update(Time now, const Pause& pause) {
  const std::shared_ptr<const Survey> last = latest();
  auto next = std::make_shared<Survey>();
  next->time = now;
  ASSIGN_OR_RETURN(next->snapshots, store_.AllSnapshots());
  // First, since rates take these totals to be of `now`.
  ASSIGN_OR_RETURN(const std::vector<SourceRecord> records, store_.AllSources());
  ASSIGN_OR_RETURN(RowsByScope all_rows, AssessAll(*last, *next, pause));
  std::map<std::string, std::vector<Source>> sources;
  for (const SourceRecord& each : records)
    sources[each.top_prefix].push_back({DecodeLabels(each.labels), each.totals});

  std::vector<std::shared_ptr<const SurveyedScope>> scopes;
  for (auto& [prefix, rows] : all_rows) {
    const auto before = last->scopes.find(prefix);
    const bool same = before != last->scopes.end() && before->second->view->rows() == rows;
    SurveyedScope scope = {
        prefix, same ? before->second->view : std::make_shared<ScopeView>(std::move(rows)),
        std::move(sources[prefix])};
    scope.view->SortAll();
    FindQuietSources(scope.sources, now);
    scope.values_per_second = RateOf(scope, now);
    for (const auto& row : scope.view->rows()) {
      if (!tensor_metrics_.empty() && fnmatch(tensor_metrics_.c_str(), row->name.c_str(), 0) == 0)
        next->with_metrics.push_back(row.get());
    }
    scopes.push_back(next->scopes[prefix] = std::make_shared<SurveyedScope>(std::move(scope)));
    if (!pause()) return absl::CancelledError();
  }
  next->overview = std::make_shared<Overview>(std::move(scopes));
  std::erase_if(value_counts_, [&](const auto& each) { return !all_rows.contains(each.first); });

  const std::lock_guard lock(mu_);
  latest_ = std::move(next);
  return absl::OkStatus();
}

std::shared_ptr<const Survey> Surveyor::latest() const {
  const std::lock_guard lock(mu_);
  return latest_;
}

absl::StatusOr<Surveyor::RowsByScope> Surveyor::AssessAll(const Survey& last, const Survey& next,
                                                          const Pause& pause) {
  const Baselines baselines(next.snapshots);
  RowsByScope rows;
  for (std::string after; pause();) {
    ASSIGN_OR_RETURN(const std::vector<TensorVersion> page, store_.ListVersions(after, kPageSize));
    for (const TensorVersion& tensor : page) {
      const SnapshotRecord* baseline = baselines.For(tensor.key);
      std::shared_ptr<const Health> row = RowIn(last, tensor.key);
      if (row == nullptr || row->stored != tensor ||
          row->baseline_id != (baseline != nullptr ? baseline->id : 0)) {
        ASSIGN_OR_RETURN(std::optional<Health> health, Assess(store_, tensor, baseline));
        if (!pause()) return absl::CancelledError();
        if (!health) continue;
        row = std::make_shared<Health>(*std::move(health));
      }
      rows[std::string(TopPrefixOf(tensor.key))].push_back(std::move(row));
    }
    if (page.size() < kPageSize) return rows;
    after = page.back().key;
  }
  return absl::CancelledError();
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
