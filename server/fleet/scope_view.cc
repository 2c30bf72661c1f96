#include "server/fleet/scope_view.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "common/name.h"

namespace calibrant {
namespace {

constexpr size_t kMaxInnerViews = 256;

std::optional<double> ValueOf(const TensorHealth& row, SortColumn column, Time start,
                              const ScopeView::Totals& totals) {
  switch (column) {
    case SortColumn::kOrder: return static_cast<double>((row.first_seen - start).count());
    case SortColumn::kName: return 0;
    case SortColumn::kRange:
      return row.range_min ? std::optional(*row.range_max - *row.range_min) : std::nullopt;
    case SortColumn::kStd: return row.std;
    case SortColumn::kSqnr: return row.sqnr_db;
    case SortColumn::kClipped: return row.clipped_fraction;
    // Estimates are of another recipe than what was measured, so the two do not compare.
    case SortColumn::kDamage: return totals.has_measured_damage ? row.damage : row.estimated_damage;
    case SortColumn::kTokens: return row.token_count;
    case SortColumn::kDrift: break;
  }
  return row.drift;
}

// `indices` has the rows as they were first seen, which is not always as they run. Rows of one
// scope that know their order trade places to follow it, and so two models stay apart.
void FollowExecution(const ScopeView::Rows& rows, std::vector<uint32_t>& indices) {
  std::map<std::string_view, std::vector<size_t>> places_by_scope;
  for (size_t place = 0; place < indices.size(); ++place) {
    const TensorHealth& row = *rows[indices[place]];
    if (row.order) places_by_scope[ScopePrefixOf(row.name)].push_back(place);
  }
  for (const auto& [scope, places] : places_by_scope) {
    std::vector<uint32_t> members;
    for (const size_t place : places) members.push_back(indices[place]);
    std::ranges::stable_sort(members, {}, [&](uint32_t index) { return *rows[index]->order; });
    for (size_t i = 0; i < places.size(); ++i) indices[places[i]] = members[i];
  }
}

}  // namespace

void KeepGravest(std::vector<Problem>& problems) {
  // A NaN spreads, so the first is the one to look at.
  std::ranges::stable_sort(problems, {}, [](const Problem& each) {
    const bool spreads = each.kind == ProblemKind::kNonFinite && each.origin;
    const auto began =
        spreads ? std::pair(each.origin->step, each.origin->time) : std::pair<int64_t, Time>();
    return std::tuple(each.kind, began, -each.value.value_or(0));
  });
  if (problems.size() > kMaxProblems) problems.resize(kMaxProblems);
}

void KeepLatest(Incidents& incidents) {
  const auto time_of = [](const auto& each) { return each->incident.time; };
  if (incidents.size() > kMaxProblems) {
    // Runs take turns, each with its first and its last, and then from its last backwards.
    std::map<std::string_view, int> counts;
    std::map<const Diagnosis*, int> turns;
    for (auto each = incidents.rbegin(); each != incidents.rend(); ++each)
      turns[each->get()] = counts[(*each)->run]++;
    for (const auto& each : incidents) {
      if (counts.erase(each->run) > 0) turns[each.get()] = 0;
    }
    Incidents latest = incidents;
    std::ranges::stable_sort(latest, std::greater(), [&](const auto& each) {
      return std::pair(-turns.at(each.get()), time_of(each));
    });
    const std::set kept(latest.begin(), latest.begin() + kMaxProblems);
    std::erase_if(incidents, [&](const auto& each) { return !kept.contains(each); });
  }
  std::map<std::string_view, Time> latest_in_run;
  for (const auto& each : incidents)
    latest_in_run[each->run] = std::max(latest_in_run[each->run], time_of(each));
  std::ranges::stable_sort(incidents, std::greater(), [&](const auto& each) {
    return std::pair(latest_in_run.at(each->run), std::string_view(each->run));
  });
}

ScopeView::ScopeView(Rows rows) : rows_(std::move(rows)) {
  std::vector<const TensorSymptoms*> tensors;
  for (const auto& row : rows_) {
    totals_.last_seen = std::max(totals_.last_seen, row->last_seen);
    if (row->sqnr_db)
      totals_.worst_sqnr_db =
          std::min(totals_.worst_sqnr_db.value_or(*row->sqnr_db), *row->sqnr_db);
    totals_.worst_clipped_fraction =
        std::max(totals_.worst_clipped_fraction, row->clipped_fraction);
    if (!row->is_training) totals_.worst_drift = std::max(totals_.worst_drift, row->drift);
    if (std::ranges::count(row->problems, ProblemKind::kNonFinite, &Problem::kind) > 0)
      totals_.non_finite_count = AddCounts(totals_.non_finite_count, row->non_finite_count);
    totals_.has_steps |= row->has_steps;
    if (row->symptoms != nullptr) tensors.push_back(row->symptoms.get());
    totals_.has_measured_damage |= row->damage.has_value();
    totals_.has_estimated_damage |= row->estimated_damage.has_value();
    totals_.problem_count += std::ssize(row->problems);
    problems_.insert(problems_.end(), row->problems.begin(), row->problems.end());
    if (problems_.size() > 8 * kMaxProblems) KeepGravest(problems_);
  }
  KeepGravest(problems_);
  for (Diagnosis& each : Diagnose(tensors))
    incidents_.push_back(std::make_shared<Diagnosis>(std::move(each)));
}

void ScopeView::SortAll() const {
  for (const auto& [column, name] : EnumNames<SortColumn>::kAll) OrderBy(column);
}

std::shared_ptr<const TensorHealth> ScopeView::Find(std::string_view key) const {
  const auto found = LowerBound(key);
  return found != rows_.end() && (*found)->stored.key == key ? *found : nullptr;
}

std::vector<const TensorHealth*> ScopeView::Page(SortColumn column, bool descending, size_t offset,
                                                 size_t limit) const {
  const auto& [sorted, indices, valued] = OrderBy(column);
  std::vector<const TensorHealth*> page;
  for (size_t i = offset; i < indices.size() && page.size() < limit; ++i)
    page.push_back(rows_[indices[descending && i < valued ? valued - 1 - i : i]].get());
  return page;
}

std::shared_ptr<const ScopeView> ScopeView::Within(const std::string& prefix) const {
  const std::lock_guard lock(mu_);
  if (const auto found = inner_.find(prefix); found != inner_.end()) return found->second;
  if (inner_.size() == kMaxInnerViews) inner_.clear();
  Rows inside(LowerBound(prefix), LowerBound(EndOf(prefix)));
  return inner_[prefix] = std::make_shared<ScopeView>(std::move(inside));
}

ScopeView::Rows::const_iterator ScopeView::LowerBound(std::string_view key) const {
  return std::ranges::lower_bound(
      rows_, key, {}, [](const auto& row) -> std::string_view { return row->stored.key; });
}

const ScopeView::Order& ScopeView::OrderBy(SortColumn column) const {
  Order& order = orders_[static_cast<size_t>(column)];
  std::call_once(order.sorted, [&] { Sort(column, order); });
  return order;
}

void ScopeView::Sort(SortColumn column, Order& order) const {
  std::vector<std::pair<double, uint32_t>> valued;
  std::vector<uint32_t> others;
  for (uint32_t i = 0; i < rows_.size(); ++i) {
    // From a nearby time, so that a double keeps the nanoseconds.
    if (const auto value = ValueOf(*rows_[i], column, rows_[0]->first_seen, totals_);
        value && std::isfinite(*value)) {
      valued.emplace_back(*value, i);
    } else {
      others.push_back(i);
    }
  }
  std::ranges::sort(valued);
  order.valued = valued.size();
  order.indices.reserve(rows_.size());
  for (const auto& each : valued) order.indices.push_back(each.second);
  if (column == SortColumn::kOrder) FollowExecution(rows_, order.indices);
  order.indices.insert(order.indices.end(), others.begin(), others.end());
}

}  // namespace calibrant
