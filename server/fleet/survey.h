// The whole store at about one moment.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/access/rights.h"
#include "server/fleet/scope_view.h"

namespace calibrant {

struct Source {
  Labels labels;
  SourceTotals totals;
  bool quiet = false;
};

struct SurveyedScope {
  int64_t problem_count() const;
  std::vector<Problem> Problems() const;

  std::string prefix;  // Empty for the names that have no scope.
  std::shared_ptr<const ScopeView> view;
  std::vector<Source> sources;  // Those with trouble first.
  std::optional<double> values_per_second;
};

// Some scopes, with the gravest first, and what they add up to.
struct Overview {
  explicit Overview(std::vector<std::shared_ptr<const SurveyedScope>> unsorted = {});

  std::vector<std::shared_ptr<const SurveyedScope>> scopes;
  Incidents incidents;
  std::vector<Problem> problems;
  int64_t tensor_count = 0;
  int64_t incident_count = 0;
  int64_t problem_count = 0;
};

struct Survey {
  // Null if it has no names. It has the sources of its top-level scope if those may be read.
  std::shared_ptr<const SurveyedScope> Find(const std::string& prefix, const Rights& rights) const;

  // Null if it has no such tensor.
  std::shared_ptr<const TensorHealth> FindRow(std::string_view key) const;

  // The top-level scopes that may be read, and the parts of others that may.
  std::shared_ptr<const Overview> OverviewFor(const Rights& rights) const;

  std::optional<Time> time;  // When it began. None for the empty one before the first.
  std::map<std::string, std::shared_ptr<const SurveyedScope>, std::less<>> scopes;  // By prefix.
  std::shared_ptr<const Overview> overview = std::make_shared<Overview>();
  std::vector<SnapshotRecord> snapshots;          // Newest first.
  std::vector<const TensorHealth*> with_metrics;  // The rows that match --tensor-metrics.

  // Roughly what its rows take, and whether its share of memory was too small for all there is.
  int64_t row_bytes = 0;
  bool leaves_out_tensors = false;
  bool leaves_out_sources = false;
};

// Marks the sources that have fallen silent while their job goes on, and sorts them.
void FindQuietSources(std::vector<Source>& sources, Time now);

}  // namespace calibrant
