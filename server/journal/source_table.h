// What each source has sent to each top-level scope, in one commit.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/state/edit.h"
#include "server/store/client_rows.h"

namespace calibrant {

// Not thread-safe.
class SourceTable {
 public:
  void Add(std::string_view name, const Arrival& arrival, const Counts& values,
           std::optional<Role> role);

  std::vector<SourceRecord> ToRecords() const;

 private:
  // By the stream's own copy of its labels, which is quick to compare.
  std::map<std::shared_ptr<const Labels>, std::map<std::string, SourceTotals, std::less<>>> added_;
};

// Labels as the store keeps them, and back.
std::string EncodeLabels(const Labels& labels);
Labels DecodeLabels(std::string_view text);

}  // namespace calibrant
