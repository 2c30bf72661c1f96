// Which of a scope's tensors make up each entry of an exported file, and what the file calls it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/description.h"
#include "server/exports/plan.h"

namespace calibrant {

struct ScopeMember {
  std::string name;  // Relative to the scope.
  Description description;
};

// One range in the file. A consumer that keeps its ranges in modules has one for all the calls of
// a module, so an entry can have several tensors.
struct FileEntry {
  std::string key;                   // As the file has it, before any ending such as "_scale".
  std::vector<std::string> members;  // Names relative to the scope.
  absl::Status fault;                // Why the consumer has no place for it.
  bool is_unused = false;            // The consumer never quantizes it, so nothing is lost.
};

// `members` is in the byte order of the names, and so is the result.
absl::StatusOr<std::vector<FileEntry>> PlanEntries(const ExportPlan& plan,
                                                   std::span<const ScopeMember> members);

}  // namespace calibrant
