// Which rows and columns of a text file are data. docs/command.md gives the rules.
#pragma once

#include "common/files/text_rows.h"
#include "common/name.h"

namespace calibrant {

enum class ColumnKind { kEmpty, kNumbers, kText, kRowNumbers, kUnchosen };

struct TextLayout {
  // Whether `row` has a cell for each column, and nothing beyond them.
  bool HasWidth(const TextRow& row) const;

  // Whether it also has a number or a missing value in each column of numbers.
  bool Fits(const TextRow& row) const;

  // A row that begins with '#' is data if that begins a label or a spreadsheet's error.
  bool IsComment(const TextRow& row) const;

  int64_t NumberCount() const { return std::ranges::count(columns, ColumnKind::kNumbers); }

  // Such as "column 2 (price)".
  std::string Label(size_t column) const;

  // The flag that chooses the columns of numbers, but for `other`.
  std::string FlagWithout(size_t other) const;

  char separator = kBlanks;
  int64_t last_line_above = 0;  // Where the header or the last title is.
  std::vector<ColumnKind> columns;
  Cells names;  // None, or one for each column.
  std::vector<Caution> cautions;
};

inline absl::Status Doubt(const TextRow& row, std::string_view what) {
  return InvalidArgument("line {}: '{}' is {}", row.line, Printable(row.text, 60), what);
}

// Where two readings are plausible it takes neither, and its error names the flag that decides.
absl::StatusOr<TextLayout> FindLayout(const Bytes& bytes, const TextOptions& options);

}  // namespace calibrant
