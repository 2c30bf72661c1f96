#include "common/files/text.h"

#include <cmath>
#include <map>

#include "common/files/text_layout.h"

namespace calibrant {
namespace {

// Whether a number's comma could separate thousands, as in "12,345".
bool CouldBeThousands(std::string_view number) {
  const size_t start = number.find_first_not_of("+-");
  const size_t comma = number.find(',');
  return number[start] != '0' && comma > start && comma - start <= 3 && number.size() == comma + 4;
}

// Turns rows into values, and refuses any row that it cannot read whole.
struct RowParser {
  absl::Status Parse(const TextRow& row, std::vector<float>& values) {
    const size_t width = layout.columns.size();
    const bool is_cut = !row.has_ending && row.width < width;
    if (!layout.HasWidth(row) || (is_cut && layout.columns.back() == ColumnKind::kNumbers)) {
      return InvalidArgument("line {} has {} values where the other rows have {}{}", row.line,
                             row.width, width, is_cut ? "; is the file cut short?" : "");
    }
    for (size_t i = 0; i < width; ++i) {
      const std::string& cell = row.cells[i];
      const auto fault = [&](std::string_view what) {
        const std::string shown = Printable(cell, 40);
        return InvalidArgument("line {}, {}: '{}' {}", row.line, layout.Label(i), shown, what);
      };
      if (layout.columns[i] == ColumnKind::kEmpty && !cell.empty())
        return fault("has no heading; pass --columns");
      if (layout.columns[i] != ColumnKind::kNumbers) continue;
      const std::optional<double> value = ParseNumber(cell);
      if (!value && !IsMissing(cell)) {
        return fault("is not a number (units and thousands separators are not read); correct it" +
                     (layout.NumberCount() > 1 ? ", or pass " + layout.FlagWithout(i) : ""));
      }
      values.push_back(static_cast<float>(value.value_or(NAN)));
      const auto mark = std::ranges::find_if(cell, [](char c) { return c == '.' || c == ','; });
      if (!value || mark == cell.end()) continue;
      // Semicolons are used where the comma is the decimal mark.
      if (*mark != ',' || layout.separator == ';' || !CouldBeThousands(cell)) {
        doubt = absl::OkStatus();
      } else if (!decimal_mark) {
        doubt = fault("is ambiguous: pass --decimal-mark comma, or remove thousands separators");
      }
      decimal_mark = decimal_mark.value_or(*mark);
      if (*mark != decimal_mark) return fault("has another decimal mark than the other numbers");
    }
    return absl::OkStatus();
  }

  const TextLayout& layout;
  std::optional<char> decimal_mark;
  absl::Status doubt;  // Stands until some number shows that commas are decimal.
};

}  // namespace

absl::StatusOr<TensorFile> ReadText(const Bytes& bytes, const TextOptions& options,
                                    const OnProgress& on_progress) {
  ASSIGN_OR_RETURN(const TextLayout layout, FindLayout(bytes, options));
  ASSIGN_OR_RETURN(ScratchFile scratch, ScratchFile::Create());
  RowParser parser = {layout, options.decimal_mark};
  std::map<std::string_view, int64_t> other_lines;
  std::vector<float> values;
  const auto take = [&](const TextRow& row) {
    if (row.line <= layout.last_line_above) return absl::OkStatus();
    values.assign(row.IsBlank() && options.keep_empty_rows ? layout.NumberCount() : 0, NAN);
    if (options.columns.empty() && row.width > 1 && absl::EqualsIgnoreCase(row.cells[0], "total"))
      return Doubt(row, "perhaps a sum; remove it, or pass " + layout.FlagWithout(-1));
    if (layout.IsComment(row)) {
      ++other_lines["comments"];
    } else if (!row.IsBlank()) {
      RETURN_IF_ERROR(parser.Parse(row, values));
    } else if (values.empty()) {
      ++other_lines["empty rows, which --keep-empty-rows counts as missing values"];
    }
    return scratch.Append(std::as_bytes(std::span(values)));
  };
  const Bytes watched = bytes.Reporting(on_progress);
  RETURN_IF_ERROR(ForEachRow(watched, layout.separator, options.skipped_lines, take));
  RETURN_IF_ERROR(parser.doubt);
  ASSIGN_OR_RETURN(const Bytes data, scratch.Finish());
  if (data.size == 0) return InvalidArgument("it holds no row of numbers below its header");
  const int64_t columns = layout.NumberCount();
  const int64_t rows = data.size / SizeOf(DType::kFloat32) / columns;
  const Shape shape = rows > 1 && columns > 1 ? Shape{rows, columns} : Shape{rows * columns};
  TensorFile file = {{{.source = {DType::kFloat32, shape, data.read}}}, layout.cautions};

  if (const int64_t line = layout.last_line_above; line > 0)
    file.passed_over.push_back(fmt::format("the header or titles, up to line {}", line));
  for (const auto& [what, count] : other_lines)
    file.passed_over.push_back(fmt::format("{} of its lines: {}", count, what));
  constexpr const char* kCauses[] = {"is empty", nullptr, "holds text", "numbers rows", nullptr};
  for (size_t i = 0; i < layout.columns.size(); ++i) {
    if (const char* cause = kCauses[static_cast<int>(layout.columns[i])])
      file.passed_over.push_back(layout.Label(i) + ", which " + cause);
  }
  return file;
}

}  // namespace calibrant
