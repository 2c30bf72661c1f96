// What each source has sent to each top-level scope since the last commit.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/registry/tracer.h"
#include "server/store/records.h"

namespace calibrant {

// Not thread-safe.
class SourceTable {
 public:
  void Add(std::string_view name, const Arrival& arrival, const Counts& values);

  // In the order of their keys.
  std::vector<SourceRecord> TakeChanges();

 private:
  // By the stream's own copy of its labels, which is quick to compare.
  std::map<std::shared_ptr<const Labels>, std::map<std::string, SourceTotals, std::less<>>> added_;
};

// Labels as the store keeps them, and back.
std::string EncodeLabels(const Labels& labels);
Labels DecodeLabels(std::string_view text);

}  // namespace calibrant
