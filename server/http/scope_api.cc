#include "server/http/scope_api.h"

#include <algorithm>
#include <utility>

#include "server/access/authorize.h"

namespace calibrant {
namespace {

constexpr size_t kMaxSnapshots = 100;
constexpr size_t kMaxSources = 200;
constexpr size_t kMaxNamesToCompare = 2000;

// Copies of the rows, with their drift against another snapshot than the survey's.
absl::StatusOr<ScopeView::Rows> Compared(const ApiCall& call,
                                         const std::vector<const TensorHealth*>& rows,
                                         const SnapshotRecord& snapshot) {
  ScopeView::Rows copies;
  for (const TensorHealth* row : rows) {
    auto copy = std::make_shared<TensorHealth>(*row);
    if (row->baseline_id != snapshot.id) {
      const auto comparison = call.queries.Compare(row->name, snapshot.snapshot.tag, call.pace);
      if (IsServersFault(comparison.status())) return comparison.status();
      copy->drift = comparison.ok() ? comparison->drift : std::nullopt;
      copy->drift_from_moments = comparison.ok() && comparison->from_moments;
    }
    copies.push_back(std::move(copy));
  }
  return copies;
}

absl::StatusOr<Json> RowsOf(const ApiCall& call, const ScopeView& view,
                            const std::vector<const SnapshotRecord*>& snapshots) {
  ASSIGN_OR_RETURN(const Paging paging, PagingOf(call.query));
  ASSIGN_OR_RETURN(const SortColumn column,
                   call.query.Choice<SortColumn>("sort", SortColumn::kOrder));
  ASSIGN_OR_RETURN(const int64_t descending, call.query.Number("descending", 0, 1));
  const auto page_of = [&](const ScopeView& each) {
    return each.Page(column, descending != 0, paging.offset, paging.limit);
  };
  const std::string tag = call.query.Text("snapshot");
  if (tag.empty()) return ListOf(page_of(view));
  const auto chosen =
      std::ranges::find(snapshots, tag, [](const auto* each) { return each->snapshot.tag; });
  if (chosen == snapshots.end()) return NotFound("no snapshot {} holds it", Printable(tag));

  const bool is_small = view.rows().size() <= kMaxNamesToCompare;
  if (column == SortColumn::kDrift && is_small) {
    const auto all = view.Page(SortColumn::kName, false, 0, kMaxNamesToCompare);
    ASSIGN_OR_RETURN(ScopeView::Rows rows, Compared(call, all, **chosen));
    return ListOf(page_of(ScopeView(std::move(rows))));
  }
  const auto is_baseline = [&](const auto& row) { return row->baseline_id == (*chosen)->id; };
  if (column == SortColumn::kDrift && !std::ranges::all_of(view.rows(), is_baseline)) {
    return InvalidArgument(
        "a scope of over {} tensors can be sorted by drift only against its newest snapshot; "
        "choose that snapshot, or a smaller scope",
        kMaxNamesToCompare);
  }
  ASSIGN_OR_RETURN(const ScopeView::Rows rows, Compared(call, page_of(view), **chosen));
  return ListOf(rows);
}

std::shared_ptr<const ScopeView> Matching(std::shared_ptr<const ScopeView> view,
                                          std::string_view prefix, std::string_view pattern) {
  if (pattern.empty()) return view;
  ScopeView::Rows rows;
  std::ranges::copy_if(view->rows(), std::back_inserter(rows), [&](const auto& row) {
    return Matches(std::string_view(row->name).substr(prefix.size()), pattern);
  });
  return std::make_shared<ScopeView>(std::move(rows));
}

// A survey keeps no histograms, so this reads each tensor of the page. A tensor that has no
// histogram, or that has been deleted since the survey, gets null.
absl::Status AddQuantiles(const ApiCall& call, Json& rows) {
  ASSIGN_OR_RETURN(const std::vector<double> levels, call.query.Numbers("quantiles"));
  const Question question = {.recipe = Recipe{.method = Method::kMinMax}, .quantiles = levels};
  RETURN_IF_ERROR(question.Validate());
  if (levels.empty()) return absl::OkStatus();
  for (Json& row : rows) {
    const auto stats = call.queries.Get(row["name"], {question}, call.pace);
    if (!absl::IsInvalidArgument(stats.status()) && !absl::IsNotFound(stats.status()))
      RETURN_IF_ERROR(stats.status());
    row["quantiles"] = stats.ok() ? Json(stats->quantiles) : Json();
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Json> ScopePage(const ApiCall& call) {
  const std::string path = call.query.Text("scope");
  RETURN_IF_ERROR(ReadsScope(call.rights, path));
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(path));
  const std::string label = "scope " + Printable(path);
  const auto scope = call.survey.Find(prefix, call.rights);
  if (scope == nullptr) return NotFound("{} holds no tensors, as of the last survey", label);

  std::vector<const SnapshotRecord*> snapshots;
  Json listed = Json::array();
  for (const SnapshotRecord& record : call.survey.snapshots) {
    if (!prefix.starts_with(record.prefix())) continue;
    snapshots.push_back(&record);
    const Snapshot& each = record.snapshot;
    if (listed.size() < kMaxSnapshots && call.rights.CanRead(record.prefix()))
      listed.push_back(
          {{"scope", each.scope}, {"tag", each.tag}, {"time", JsonOf(each.create_time)}});
  }
  Incidents incidents = scope->view->incidents();
  KeepLatest(incidents);
  const std::string pattern = call.query.Text("match");
  RETURN_IF_ERROR(Annotate(ValidateText(pattern), "match"));
  const auto matching = Matching(scope->view, prefix, pattern);
  ASSIGN_OR_RETURN(Json rows, Annotate(RowsOf(call, *matching, snapshots), label));
  RETURN_IF_ERROR(Annotate(AddQuantiles(call, rows), label));
  return Json{{"time", Now()},
              {"survey_time", JsonOf(call.survey.time)},
              {"summary", JsonOf(*scope)},
              {"match_count", matching->rows().size()},
              {"tensors", std::move(rows)},
              {"incidents", ListOf(incidents)},
              {"problems", ListOf(scope->Problems())},
              {"snapshots", std::move(listed)},
              {"sources", ListOf(scope->sources, {0, kMaxSources})}};
}

}  // namespace calibrant
