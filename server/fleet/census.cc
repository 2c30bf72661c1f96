#include "server/fleet/census.h"

#include <algorithm>
#include <utility>

namespace calibrant {
namespace {

constexpr int kVersionsToList = 1000;

// With more changes than this, listing every tensor a page at a time takes less memory.
constexpr int kMaxChanges = 20'000;

// A row, its places in the sorted columns, and the copy that replaces it in the next survey.
int64_t RowBytes(std::string_view key) {
  return 2 * (int64_t{sizeof(TensorHealth)} + 2 * std::ssize(key)) + 64;
}

int64_t SymptomBytes(const TensorHealth& row) {
  return row.symptoms != nullptr ? row.symptoms->Bytes() : 0;
}

// A scope's view, and half a minute of its rates.
constexpr int64_t kScopeBytes = 3 << 10;

}  // namespace

Census::Census(const Loader& loader, const Survey& last, Survey& next, int64_t max_bytes,
               const std::function<bool()>& pause, Pace& pace)
    : loader_(loader), last_(last), next_(next), max_bytes_(max_bytes), pause_(pause), pace_(pace) {
  for (const SnapshotRecord& each : next.snapshots) baselines_.emplace(each.prefix(), &each);
}

absl::StatusOr<Census::Views> Census::OfAll() {
  std::map<std::string, ScopeView::Rows> rows;
  for (std::string after; !next_.leaves_out_tensors;) {
    if (!pause_()) return absl::CancelledError();
    ASSIGN_OR_RETURN(const std::vector<TensorVersion> page,
                     ListVersions(loader_.store(), after, kVersionsToList));
    for (const TensorVersion& tensor : page)
      RETURN_IF_ERROR(Add(tensor, rows[std::string(TopPrefixOf(tensor.key))]));
    if (page.size() < kVersionsToList) break;
    after = page.back().key;
  }
  Views views;
  for (auto& [prefix, own] : rows) {
    if (!own.empty()) views[prefix] = ViewOf(prefix, std::move(own));
  }
  return views;
}

absl::StatusOr<Census::Views> Census::OfChanges(int64_t since) {
  ASSIGN_OR_RETURN(std::vector<TensorVersion> listed,
                   ListChanges(loader_.store(), since, kMaxChanges));
  if (listed.size() == kMaxChanges) return OfAll();
  std::map<std::string, std::vector<TensorVersion>> changes;
  for (TensorVersion& tensor : listed)
    changes[std::string(TopPrefixOf(tensor.key))].push_back(std::move(tensor));
  const bool has_same_baselines = std::ranges::equal(last_.snapshots, next_.snapshots, {},
                                                     &SnapshotRecord::id, &SnapshotRecord::id);

  Views views;
  for (const auto& [prefix, scope] : last_.scopes) {
    views[prefix] = scope->view;
    if (!has_same_baselines) changes.try_emplace(prefix);
  }
  keeps_scopes_ = true;
  next_.row_bytes = last_.row_bytes;
  next_.leaves_out_tensors = last_.leaves_out_tensors;
  const ScopeView::Rows none;
  for (const auto& [prefix, own] : changes) {
    const auto old = views.extract(prefix);
    ASSIGN_OR_RETURN(ScopeView::Rows rows, Updated(old ? old.mapped()->rows() : none, own));
    if (!rows.empty()) views[prefix] = ViewOf(prefix, std::move(rows));
  }
  return views;
}

// Both are in the order of their keys.
absl::StatusOr<ScopeView::Rows> Census::Updated(const ScopeView::Rows& old_rows,
                                                std::span<const TensorVersion> changes) {
  ScopeView::Rows rows;
  auto change = changes.begin();
  for (const auto& row : old_rows) {
    const std::string& key = row->stored.key;
    for (; change != changes.end() && change->key < key; ++change)
      RETURN_IF_ERROR(Add(*change, rows));
    // It gives its room back and takes it again, so a row that was in stays in.
    next_.row_bytes -= RowBytes(key) + SymptomBytes(*row);
    const bool has_changed = change != changes.end() && change->key == key;
    RETURN_IF_ERROR(Add(has_changed ? *change++ : row->stored, rows));
  }
  for (; change != changes.end(); ++change) RETURN_IF_ERROR(Add(*change, rows));
  return rows;
}

absl::Status Census::Add(const TensorVersion& tensor, ScopeView::Rows& rows) {
  const bool adds_scope =
      rows.empty() && !(keeps_scopes_ && last_.scopes.contains(TopPrefixOf(tensor.key)));
  const int64_t bytes = RowBytes(tensor.key) + (adds_scope ? kScopeBytes : 0);
  if (next_.row_bytes + bytes > max_bytes_) {
    next_.leaves_out_tensors = true;
    return absl::OkStatus();
  }
  const SnapshotRecord* baseline = BaselineFor(tensor.key);
  std::shared_ptr<const TensorHealth> row = last_.FindRow(tensor.key);
  if (row == nullptr || row->stored != tensor ||
      row->baseline_id != (baseline != nullptr ? baseline->id : 0)) {
    ASSIGN_OR_RETURN(std::optional<TensorHealth> health, Assess(loader_, tensor, baseline, pace_));
    if (!pause_()) return absl::CancelledError();
    if (!health) return absl::OkStatus();
    row = std::make_shared<TensorHealth>(*std::move(health));
  }
  next_.row_bytes += bytes + SymptomBytes(*row);
  rows.push_back(std::move(row));
  return absl::OkStatus();
}

std::shared_ptr<const ScopeView> Census::ViewOf(const std::string& prefix,
                                                ScopeView::Rows rows) const {
  const auto before = last_.scopes.find(prefix);
  if (before != last_.scopes.end() && before->second->view->rows() == rows)
    return before->second->view;
  return std::make_shared<ScopeView>(std::move(rows));
}

const SnapshotRecord* Census::BaselineFor(std::string_view key) const {
  const SnapshotRecord* newest = nullptr;
  size_t length = 0;
  do {
    const auto found = baselines_.find(key.substr(0, length));
    if (found != baselines_.end() && (newest == nullptr || found->second->id > newest->id))
      newest = found->second;
    length = key.find('/', length) + 1;
  } while (length != 0);
  return newest;
}

}  // namespace calibrant
