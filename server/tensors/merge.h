// A merge once it is decoded, and the rules for accepting one.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "calibrant/v1/moments.pb.h"
#include "common/settings.h"
#include "kernels/summary/summary.h"
#include "server/limits/limits.h"
#include "server/state/record.h"
#include "server/store/client_rows.h"

namespace calibrant {

// One tensor's share of a merge. The name and the settings have been validated, but not yet checked
// against the tensor.
struct MergePart {
  std::string name;  // In full.
  Settings settings;
  Summary summary;  // Has no channels if the part only declares the tensor.
  std::vector<v1::Tile> tiles;
};

// Summaries that clients made, to be added all together or not at all.
struct MergePlan {
  MergeMark mark;
  std::optional<int64_t> step;
  std::vector<MergePart> parts;
  std::shared_ptr<const Labels> labels;  // Null for none.
};

struct MergeOutcome {
  bool merged = false;
  std::vector<std::string> late_names;
};

// Whether the store has a mark's key.
using HasKey = std::function<absl::StatusOr<bool>(const MergeMark&)>;

// Removes from `plan` the parts that an earlier merge with the same key has already added. Returns
// the marks, which record the key, to store with the remaining parts. A scope inside the merge's
// scope can be restored or deleted by itself, so each such scope keeps its own mark. Repeating the
// merge then adds what that scope has lost, and nothing else.
absl::StatusOr<std::vector<MergeMark>> DropRepeatedParts(MergePlan& plan, bool scope_has_key,
                                                         const HasKey& has_key);

// Checks a part against its tensor's `record`, which is null if the tensor does not exist. Returns
// the settings that the tensor will have after the merge.
absl::StatusOr<Settings> PlanMergePart(const MergePart& part, const TensorRecord* record,
                                       const Limits& limits);

}  // namespace calibrant
