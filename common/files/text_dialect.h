// Works out how a table of numbers is written, from its beginning.
#pragma once

#include <cstdint>
#include <optional>

#include "common/files/file.h"
#include "common/files/tensor_file.h"

namespace calibrant {

struct TextDialect {
  char delimiter = ' ';
  std::optional<char> decimal_mark;  // None if the numbers have to show it.
  int64_t first_line = 1;            // Of data, after titles and the header.
  bool row_labels = false;           // The first column is an index, as pandas and R write it.
};

// Where two readings are plausible it takes neither, and says what would decide.
absl::StatusOr<TextDialect> FindDialect(const Bytes& bytes, const TextOptions& options);

}  // namespace calibrant
