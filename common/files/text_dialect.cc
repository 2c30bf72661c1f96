#include "common/files/text_dialect.h"

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "common/files/text_cells.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr size_t kSampleBytes = 1 << 20;

struct Line {
  int64_t number;
  std::string text;
};

using Cells = std::vector<std::string>;

// Without the empty cells at the end.
Cells Split(std::string_view text, char delimiter) {
  CharReader reader(text);
  Cells cells;
  while (!ReadCell(reader, delimiter, cells.emplace_back())) {
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

// The line's pieces between anything that could be a delimiter.
Cells Words(std::string_view text) {
  const Cells cells = Split(text, ' ');
  Cells words;
  for (const std::string& cell : cells) {
    for (const absl::string_view word :
         absl::StrSplit(cell, absl::ByAnyChar(",;| \t"), absl::SkipEmpty())) {
      words.emplace_back(word);
    }
  }
  return words;
}

bool IsNumber(const std::string& cell) { return ParseNumber(cell).has_value(); }

bool IsFraction(const std::string& cell) {
  return IsNumber(cell) && cell.find_first_of(".,") != std::string::npos;
}

// Whether a cell was meant as a value, though it may be a faulty one.
bool LooksLikeValue(const std::string& cell) {
  const size_t start = cell.find_first_not_of("+-.,[(");
  const bool numeral = start != std::string::npos && absl::ascii_isdigit(cell[start]);
  return IsNumber(cell) || IsMissingMark(cell) || (numeral && cell.find(' ') == std::string::npos);
}

// The first lines that hold anything.
absl::StatusOr<std::vector<Line>> ReadSample(const Bytes& bytes) {
  CharReader reader(bytes);
  std::vector<Line> lines;
  for (size_t size = 0; size < kSampleBytes && reader.Peek() != CharReader::kEnd;) {
    Line line = {reader.line(), reader.ReadLine(kSampleBytes)};
    if (line.text.size() == kSampleBytes) line.text.resize(line.text.find_last_of(",; \t") + 1);
    if (Words(line.text).empty()) continue;
    size += line.text.size() + sizeof(Line);
    lines.push_back(std::move(line));
  }
  RETURN_IF_ERROR(reader.status());
  return lines;
}

char DelimiterOf(std::span<const Line> rows) {
  const auto splits = [&](char delimiter) {
    return std::ranges::any_of(rows, [&](const Line& row) {
      CharReader reader(row.text);
      std::string cell;
      return !ReadCell(reader, delimiter, cell);
    });
  };
  if (splits(';')) return ';';
  if (splits('|')) return '|';
  // Commas delimit unless blanks stand between numbers, as in "1,5 2,5".
  const Cells by_comma = Split(rows[0].text, ',');
  const auto has_blank = [](const std::string& cell) {
    return cell.find_first_of(" \t") != std::string::npos;
  };
  if (splits(',') && std::ranges::none_of(by_comma, has_blank)) return ',';
  const Cells by_tab = Split(rows[0].text, '\t');
  return splits('\t') && !by_tab[0].empty() && std::ranges::none_of(by_tab, has_blank) ? '\t' : ' ';
}

// Whether a row could be one number with a decimal comma, or none at all.
bool CouldBeOneNumber(const Line& row) {
  const Cells cells = Split(row.text, ' ');
  return cells.size() == 1 && IsNumber(cells[0]) &&
         row.text.find_first_of(".\"") == std::string::npos && !cells[0].ends_with(',');
}

// "1,5" is two columns or one. Returns whether it is one.
absl::StatusOr<bool> IsOneColumn(std::span<const Line> rows, const Line* header,
                                 const TextOptions& options) {
  if (!std::ranges::all_of(rows, CouldBeOneNumber)) return false;
  if (options.decimal_mark) return options.decimal_mark == ',';
  if (header != nullptr && Split(header->text, ',').size() == 2) return false;
  if (header != nullptr && Words(header->text).size() == 1) return true;
  // No column of integers holds "05", or has gaps before its last row.
  for (const Line& row : rows) {
    const Cells cells = Split(row.text, ',');
    if (cells.size() == 1 ? &row != &rows.back()
                          : cells[0] == "-0" || (cells[1].size() > 1 && cells[1][0] == '0')) {
      return true;
    }
  }
  return InvalidArgument(
      "line {}: '{}' is ambiguous: two columns, or one number with a decimal comma; pass "
      "--decimal-mark point or --decimal-mark comma",
      rows[0].number, Printable(rows[0].text, 40));
}

// Whether the cells are 0, 1, 2, ..., as pandas names the columns of an array.
bool CountsUp(std::span<const std::string> cells) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i)) return false;
  }
  return !cells.empty();
}

// Whether the first row of numbers names the columns.
absl::StatusOr<bool> IsNumericHeader(std::span<const Line> rows, char delimiter) {
  const Cells cells = Split(rows[0].text, delimiter);
  if (cells.size() < 2 || rows.size() < 2) return false;
  if (cells[0].empty() && CountsUp(std::span(cells).subspan(1))) return true;

  if (!CountsUp(cells) || !std::ranges::all_of(Split(rows[1].text, delimiter), IsFraction))
    return false;
  return InvalidArgument(
      "line {}: '{}' is ambiguous: values, or the columns' names; pass --header or --no-header",
      rows[0].number, Printable(rows[0].text, 40));
}

// Whether a line above the numbers is a faulty row, and no title or header.
bool LooksLikeRow(const Line& line, char delimiter, size_t width) {
  const Cells cells = Split(line.text, delimiter);
  const auto values = static_cast<size_t>(std::ranges::count_if(cells, LooksLikeValue));
  return cells.size() == width ? 2 * values >= width : 2 * values > cells.size();
}

}  // namespace

absl::StatusOr<TextDialect> FindDialect(const Bytes& bytes, const TextOptions& options) {
  ASSIGN_OR_RETURN(const std::vector<Line> lines, ReadSample(bytes));
  auto first = std::ranges::find_if(
      lines, [](const Line& line) { return std::ranges::all_of(Words(line.text), IsNumber); });
  // Failing that, reading from the likeliest row shows what is wrong with it.
  if (first == lines.end()) {
    first = std::ranges::find_if(lines.rbegin(), lines.rend(), [](const Line& line) {
              return std::ranges::none_of(Words(line.text), LooksLikeValue);
            }).base();
  }
  if (first == lines.end()) return InvalidArgument("it holds no row of numbers");

  std::span<const Line> rows(first, lines.end());
  const Line* header = first == lines.begin() ? nullptr : &first[-1];
  TextDialect dialect = {.delimiter = DelimiterOf(rows), .decimal_mark = options.decimal_mark};
  if (dialect.delimiter == ',') {
    ASSIGN_OR_RETURN(const bool one_column, IsOneColumn(rows, header, options));
    if (one_column) dialect = {.delimiter = ' ', .decimal_mark = ','};
  }

  const size_t width = Split(rows[0].text, dialect.delimiter).size();
  const auto has_width = [&](const Line* line) {
    return line != nullptr && Split(line->text, dialect.delimiter).size() == width;
  };
  bool numeric_header = options.header == true && !has_width(header);
  if (!options.header && !has_width(header)) {
    ASSIGN_OR_RETURN(numeric_header, IsNumericHeader(rows, dialect.delimiter));
  }
  if (numeric_header) {
    header = rows.data();
    rows = rows.subspan(1);
    if (rows.empty()) return InvalidArgument("it holds no row of numbers below its header");
  }
  dialect.first_line = rows[0].number;
  dialect.row_labels =
      width > 1 && has_width(header) && Split(header->text, dialect.delimiter)[0].empty();
  if (options.header == true) return dialect;

  bool below_header = false;
  for (const Line& line : std::span(lines.begin(), first)) {
    // Between the header and the numbers, even one value is suspect.
    const bool suspect = below_header && std::ranges::any_of(Words(line.text), IsFraction);
    below_header = below_header || has_width(&line);
    if (!suspect && !LooksLikeRow(line, dialect.delimiter, width)) continue;
    return InvalidArgument(
        "line {}: '{}' is neither a row of numbers nor clearly a header; correct it, or pass "
        "--header",
        line.number, Printable(line.text, 60));
  }
  return dialect;
}

}  // namespace calibrant
