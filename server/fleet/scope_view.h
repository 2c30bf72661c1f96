// A scope's tensors at one moment, ready to be sorted and paged.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/fleet/health.h"

namespace calibrant {

enum class SortColumn { kOrder, kName, kRange, kStd, kSqnr, kClipped, kDrift, kDamage, kTokens };

template <>
struct EnumNames<SortColumn> {
  static constexpr std::pair<SortColumn, std::string_view> kAll[] = {
      {SortColumn::kOrder, "order"},       {SortColumn::kName, "name"},
      {SortColumn::kRange, "range"},       {SortColumn::kStd, "std"},
      {SortColumn::kSqnr, "sqnr_db"},      {SortColumn::kClipped, "clipped_fraction"},
      {SortColumn::kDrift, "drift"},       {SortColumn::kDamage, "damage"},
      {SortColumn::kTokens, "token_count"}};
};

// The most entries in a list of problems, or of incidents.
inline constexpr size_t kMaxProblems = 50;

// Keeps the gravest problems, with the gravest first.
void KeepGravest(std::vector<Problem>& problems);

using Incidents = std::vector<std::shared_ptr<const Diagnosis>>;

// Keeps each run's first incident and its latest ones. The run with the most recent incident comes
// first, and the incidents of one run stay in their order.
void KeepLatest(Incidents& incidents);

// A view never changes, so the cost of a page does not depend on the number of tensors.
// Thread-safe.
class ScopeView {
 public:
  using Rows = std::vector<std::shared_ptr<const TensorHealth>>;

  struct Totals {
    std::optional<Time> last_seen;
    std::optional<double> worst_sqnr_db;
    std::optional<double> worst_clipped_fraction;
    std::optional<double> worst_drift;
    int64_t non_finite_count = 0;
    int64_t problem_count = 0;
    bool has_steps = false;
    bool has_measured_damage = false;
    bool has_estimated_damage = false;
  };

  // `rows` are in the order of their keys.
  explicit ScopeView(Rows rows);

  const Rows& rows() const { return rows_; }
  const Totals& totals() const { return totals_; }
  const std::vector<Problem>& problems() const { return problems_; }
  const Incidents& incidents() const { return incidents_; }  // All, and the earliest first.

  // Returns null if the scope has no such tensor.
  std::shared_ptr<const TensorHealth> Find(std::string_view key) const;

  // Rows without a value in the column come last either way.
  std::vector<const TensorHealth*> Page(SortColumn column, bool descending, size_t offset,
                                        size_t limit) const;

  // Sorts by every column now. Without this call, a column is sorted when its first page is asked
  // for.
  void SortAll() const;

  // Returns the view of a scope inside this one. The last few such views are cached.
  std::shared_ptr<const ScopeView> Within(const std::string& prefix) const;

 private:
  struct Order {
    std::once_flag sorted;
    std::vector<uint32_t> indices;
    size_t valued = 0;  // So many at the front have a value.
  };

  Rows::const_iterator LowerBound(std::string_view key) const;
  const Order& OrderBy(SortColumn column) const;
  void Sort(SortColumn column, Order& order) const;

  const Rows rows_;
  Totals totals_;
  std::vector<Problem> problems_;
  Incidents incidents_;
  mutable std::array<Order, std::size(EnumNames<SortColumn>::kAll)> orders_;

  mutable std::mutex mu_;
  mutable std::map<std::string, std::shared_ptr<const ScopeView>> inner_;
};

}  // namespace calibrant
