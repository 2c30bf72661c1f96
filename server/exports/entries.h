// Which of a scope's tensors make up each entry of an exported file, and what the file calls it.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/exports/members.h"
#include "server/exports/plan.h"

namespace calibrant {

// One range in the file. A consumer that keeps its ranges in modules has one for all the calls of
// a module, so an entry can have several tensors.
struct FileEntry {
  std::string key;                   // As the file has it, before any ending such as "_scale".
  std::vector<std::string> members;  // Names relative to the scope. The first call comes first.
  absl::Status fault;                // Why the consumer has no place for it.
  std::string doubt;                 // Why the key may not be the one that was meant.
  bool is_unused = false;            // The consumer never quantizes it, so nothing is lost.
};

// In the byte order of the names, but with further calls that stay apart last.
absl::StatusOr<std::vector<FileEntry>> PlanEntries(const ExportPlan& plan,
                                                   const ScopeMembers& members);

}  // namespace calibrant
