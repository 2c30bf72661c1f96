// What a tensor is, apart from its values.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "common/settings.h"

namespace calibrant {

struct TensorRecord {
  std::string name;  // As it was first spelled.
  Settings settings;
  int64_t channel_count = 0;  // 0 until the first data; 1 without an axis.
  std::optional<int64_t> last_step;
  int64_t late_count = 0;
};

// Whether the edits that have made `edited` of a tensor can follow on `stored` instead.
bool CanFollow(const TensorRecord& edited, const TensorRecord& stored);

// The error for a tensor that does not exist. It is recognized also after Annotate.
absl::Status NoSuchName();
bool IsNoSuchName(const absl::Status& status);

}  // namespace calibrant
