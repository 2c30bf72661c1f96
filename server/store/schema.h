// The store's tables. docs/formats.md describes them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace calibrant {

inline constexpr int64_t kSchemaVersion = 1;

// A database's words for what the tables need.
struct ColumnTypes {
  std::string_view id;  // A primary key that is never given out twice.
  std::string_view text;
  std::string_view blob;
};

std::string CreateTablesScript(const ColumnTypes& types);

absl::Status CheckSchemaVersion(int64_t version);

}  // namespace calibrant
