// A survey is the health of every tensor and source in the store, at about one moment.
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

  std::string prefix;  // Empty for the tensors that have no scope.
  std::shared_ptr<const ScopeView> view;
  std::vector<Source> sources;  // Sources with NaN or infinities come first, then quiet ones.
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
  // Returns null if the scope has no tensors. The result has the sources of its top-level scope, if
  // `rights` may read them.
  std::shared_ptr<const SurveyedScope> Find(const std::string& prefix, const Rights& rights) const;

  // Null if it has no such tensor.
  std::shared_ptr<const TensorHealth> FindRow(std::string_view key) const;

  // Returns the top-level scopes that `rights` may read, and the readable parts of the others.
  std::shared_ptr<const Overview> OverviewFor(const Rights& rights) const;

  std::optional<Time> time;  // When the survey began. None until a first survey has finished.
  std::map<std::string, std::shared_ptr<const SurveyedScope>, std::less<>> scopes;  // By prefix.
  std::shared_ptr<const Overview> overview = std::make_shared<Overview>();
  std::vector<SnapshotRecord> snapshots;          // Newest first.
  std::vector<const TensorHealth*> with_metrics;  // The rows that match --tensor-metrics.

  // Roughly how much memory the rows take, and whether tensors or sources were left out because the
  // survey's share of memory was too small.
  int64_t row_bytes = 0;
  bool leaves_out_tensors = false;
  bool leaves_out_sources = false;
};

// Marks the sources that have fallen silent while their job goes on, and sorts them.
void FindQuietSources(std::vector<Source>& sources, Time now);

}  // namespace calibrant
