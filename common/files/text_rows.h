// The rows and cells of a text file. iconv decodes it, libcsv splits it, and Abseil parses numbers.
#pragma once

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/files/tensor_file.h"
#include "kernels/base/status.h"

namespace calibrant {

using Cells = std::vector<std::string>;

struct TextRow {
  bool IsBlank() const { return width == 0 && !absl::StrContains(text, '"'); }
  bool IsRemark() const { return absl::StripLeadingAsciiWhitespace(text).substr(0, 2) == "# "; }

  int64_t line = 0;
  std::string text;
  bool has_ending = true;  // The file's last row may lack one.
  Cells cells;             // Without their quotes, and the blanks around them.
  size_t width = 0;        // Up to the last cell that is not empty.
};

// Reads UTF-16 with a byte-order mark, or any encoding that extends ASCII. An error ends it.
absl::Status ForEachRow(const Bytes& bytes, char separator, int64_t skipped_lines,
                        const std::function<absl::Status(const TextRow&)>& visit);

// Only if the whole cell is one: with either decimal mark, Fortran's D exponent, nan or inf.
std::optional<double> ParseNumber(const std::string& cell);
inline bool IsNumber(const std::string& cell) { return ParseNumber(cell).has_value(); }

// Whether a cell is empty, or is how some program writes a missing value or an error.
bool IsMissing(const std::string& cell);

// The pieces of some text between anything that could be a separator.
Cells WordsOf(const std::string& text);

}  // namespace calibrant
