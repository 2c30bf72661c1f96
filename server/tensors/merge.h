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

// One name's share. The name and the settings are each valid in themselves.
struct MergePart {
  std::string name;  // In full.
  Settings settings;
  Summary summary;  // Without channels if the part only declares the name.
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

// Takes the parts that its key has already brought out of `plan`, and returns the marks to store
// with the others. A scope inside the merge's own can be restored or deleted without it, so each
// keeps a mark of its own: the key then brings back what that scope has lost, and nothing else.
absl::StatusOr<std::vector<MergeMark>> DropRepeatedParts(MergePlan& plan, bool scope_has_key,
                                                         const HasKey& has_key);

// Checks a part against its name, which is null if it does not exist. Returns
// the settings that the name has afterwards.
absl::StatusOr<Settings> PlanMergePart(const MergePart& part, const TensorRecord* record,
                                       const Limits& limits);

}  // namespace calibrant
