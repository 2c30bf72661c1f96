#include "common/files/text_layout.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

using enum ColumnKind;
using std::ranges::all_of, std::ranges::any_of, std::ranges::count, std::ranges::count_if;

constexpr size_t kSampleBytes = 1 << 20;
constexpr std::string_view kIndexNames[] = {"epoch", "id", "idx", "index", "iter", "row", "step"};

bool HasNumber(const TextRow& row) { return any_of(row.cells, IsNumber); }
bool HasComma(const std::string& x) { return absl::StrContains(x, ',') && IsNumber(x); }
bool IsFraction(const std::string& x) {
  return absl::StrContains(x, '.') ? IsNumber(x) : HasComma(x);
}
bool IsWhole(const std::string& x) { return !x.empty() && all_of(x, absl::ascii_isdigit); }

// Whether a cell is made of several numbers, as "1,234.5" and "1.5;2" are.
bool IsJumble(const std::string& x) {
  return !IsNumber(x) && !WordsOf(x).empty() && all_of(WordsOf(x), IsNumber);
}

// Whether a cell was meant as a value, though it may be a faulty one.
bool LooksLikeValue(const std::string& x) {
  const char first = x[std::min(x.find_first_not_of("+-.,[(#"), x.size())];
  return IsNumber(x) || IsJumble(x) || (absl::ascii_isdigit(first) && !absl::StrContains(x, ' '));
}

// By how much the cells rise, if they are whole numbers that rise evenly. Otherwise 0.
double StepOf(const Cells& cells) {
  if (cells.empty() || !all_of(cells, IsWhole)) return 0;
  const auto rise = [](auto& a, auto& b) { return *ParseNumber(b) - *ParseNumber(a); };
  const double step = cells.size() == 1 ? 1 : rise(cells[0], cells[1]);
  const auto is_uneven = [&](auto& a, auto& b) { return rise(a, b) != step; };
  return std::ranges::adjacent_find(cells, is_uneven) == cells.end() ? step : 0;
}

absl::Status Doubt(const TextRow& row, std::string_view what) {
  return InvalidArgument("line {}: '{}' is {}", row.line, Printable(row.text, 60), what);
}

// A file's first rows as one separator splits them, without empty rows and comments.
struct Sample : TextLayout {
  bool HasHeader() const { return !above.empty() && above.back().width == columns.size(); }

  // The body's cells in one column, or by default in all.
  Cells CellsIn(std::optional<size_t> column = std::nullopt) const {
    Cells cells;
    for (const TextRow& row : body | std::views::filter([&](auto& x) { return HasWidth(x); })) {
      const auto first = row.cells.begin() + static_cast<ptrdiff_t>(column.value_or(0));
      std::copy_n(first, column ? 1 : columns.size(), std::back_inserter(cells));
    }
    return cells;
  }

  // The right separator leaves no jumble, finds the header, and makes the most rows fit.
  auto Merit() const {
    const auto fits = [&](const TextRow& row) { return row.has_ending && Fits(row); };
    return std::tuple(!has_jumble, HasHeader(), count_if(body, fits));
  }

  std::vector<TextRow> above;  // The titles and the header.
  std::vector<TextRow> body;
  bool has_jumble = false;
};

// The rows with numbers decide. The later ones weigh more, since titles come first.
std::vector<ColumnKind> FindColumns(std::vector<TextRow> rows) {
  std::erase_if(rows, std::not_fn(HasNumber));
  std::map<size_t, int64_t, std::greater<>> votes = {{0, 0}};
  for (const TextRow& row : rows)
    votes[row.cells.size()] += row.has_ending && row.text[0] != '#' ? row.line : 0;
  const auto chosen = std::ranges::max_element(votes, {}, [](auto each) { return each.second; });
  std::vector<ColumnKind> columns(chosen->first);
  std::erase_if(rows, [&](const TextRow& row) { return row.cells.size() != columns.size(); });
  for (size_t i = 0; i < columns.size(); ++i) {
    Cells cells;
    for (const TextRow& row : rows) cells.push_back(row.cells[i]);
    if (all_of(cells, &std::string::empty)) continue;
    std::erase_if(cells, IsMissing);
    const bool has_numbers = cells.empty() || any_of(cells, IsNumber) || any_of(cells, IsJumble);
    const bool is_mostly = 2 * count_if(cells, LooksLikeValue) >= std::ssize(cells);
    columns[i] = has_numbers && is_mostly ? kNumbers : kText;
  }
  return columns;
}

absl::StatusOr<Sample> ReadSample(const Bytes& bytes, char separator, const TextOptions& options) {
  Sample sample = {{separator}};
  std::vector<TextRow> rows;
  size_t size = 0;
  const auto keep = [&](const TextRow& row) {
    if (row.IsBlank() || row.IsRemark()) return absl::OkStatus();
    sample.has_jumble |= !absl::StrContains(row.text, '"') && any_of(row.cells, IsJumble);
    size += sizeof(row) + rows.emplace_back(row).text.size();
    return size < kSampleBytes || rows.size() < 3 ? absl::OkStatus() : absl::CancelledError();
  };
  const absl::Status status = ForEachRow(bytes, separator, options.skipped_lines, keep);
  if (!absl::IsCancelled(status)) RETURN_IF_ERROR(status);
  const size_t cell_count = (sample.columns = FindColumns(rows)).size();
  const bool is_idle = cell_count == 1 && separator != options.separator.value_or(kBlanks);
  if (sample.NumberCount() == 0 || is_idle) rows.clear();
  std::erase_if(rows, [&](const TextRow& row) { return sample.IsComment(row); });
  auto first = std::ranges::find_if(rows, HasNumber);
  if (first == rows.end()) return NotFound("it holds no row of numbers");

  while (sample.columns.back() == kEmpty) sample.columns.pop_back();
  const auto is_data = [&](const TextRow& row) { return HasNumber(row) && sample.Fits(row); };
  if (any_of(rows, is_data)) first = std::ranges::find_if(rows, is_data);
  while (first != rows.begin() && sample.Fits(first[-1])) --first;  // It has only missing values.
  sample.above.assign(rows.begin(), first);
  sample.body.assign(first, rows.end());
  if (first != rows.begin() && first[-1].width <= cell_count)  // It may name empty last columns.
    sample.columns.resize(std::max(sample.columns.size(), first[-1].width));
  return sample;
}

absl::StatusOr<Sample> ChooseSeparator(const Bytes& bytes, const TextOptions& options) {
  absl::StatusOr<Sample> best = ReadSample(bytes, options.separator.value_or(';'), options);
  if (options.separator) return best;
  for (const char separator : {'|', '\t', ',', kBlanks, ' '}) {
    absl::StatusOr<Sample> next = ReadSample(bytes, separator, options);
    if (!next.ok() && !absl::IsNotFound(best.status())) continue;
    if (best.ok() && best->separator == ',' && !next->has_jumble &&
        any_of(next->CellsIn(), HasComma)) {
      if (options.decimal_mark) return options.decimal_mark == ',' ? next : best;
      if (next->Merit() == best->Merit() && !best->HasHeader()) {
        // No whole number is written as "05" or "-0".
        const auto is_odd = [](auto& x) { return x == "-0" || (x.size() > 1 && x[0] == '0'); };
        if (any_of(best->CellsIn(1), is_odd) || count(best->CellsIn(0), "-0") > 0) return next;
        return Doubt(best->body[0],
                     "ambiguous: two columns, or one number with a decimal comma; pass "
                     "--decimal-mark point or --decimal-mark comma");
      }
    }
    if (!best.ok() || next->Merit() > best->Merit()) best = std::move(next);
  }
  return best;
}

// Whether the first row of numbers may name the columns, as pandas' 0,1,2 and a row of years do.
bool MayBeHeader(const Sample& sample) {
  Cells first = sample.body[0].cells;
  const bool has_more = std::erase_if(first, std::not_fn(IsNumber)) > 0;
  if (sample.body.size() < 2 || StepOf(first) != 1 || StepOf(sample.CellsIn()) == 1) return false;
  return first[0] == "0" || (first.size() > 1 && (has_more || first[0].size() == 4));
}

// Settles the header, and checks that no row above the data is a faulty row of it.
absl::Status FindHeader(Sample& sample, const TextOptions& options) {
  const size_t width = sample.columns.size();
  const bool may_be = !sample.HasHeader() && MayBeHeader(sample);
  if (may_be && !options.header && !sample.body[0].cells[0].empty())
    return Doubt(sample.body[0], "ambiguous: values, or headings; pass --header or --no-header");
  bool is_below_header = false;
  for (const TextRow& row : sample.above) {
    const size_t values = count_if(row.cells, LooksLikeValue);
    const bool is_full = row.width == width;
    if (is_below_header && ((is_full && values > 0) || any_of(WordsOf(row.text), IsFraction)))
      return Doubt(row,
                   fmt::format("no row of numbers; correct it, or pass --skip-lines {}", row.line));
    if (options.header != true &&
        (2 * values + is_full > row.width || (is_full && any_of(row.cells, IsFraction))))
      return Doubt(row,
                   "neither a row of numbers nor clearly a header; correct it, or pass --header");
    is_below_header |= is_full;
  }
  if (options.header.value_or(may_be) && !sample.HasHeader()) {
    sample.above.push_back(sample.body[0]);
    sample.body.erase(sample.body.begin());
  }
  if (sample.above.empty()) return absl::OkStatus();

  const TextRow& header = sample.above.back();
  sample.last_line_above = header.line;
  // R leaves out the heading of the rows' names. Between spaces, so does pandas.
  const bool is_short = header.width + 1 == width && header.text.find_first_of("\" ") == 0 &&
                        all_of(sample.CellsIn(0), IsWhole);
  if (!is_short && !sample.HasHeader()) return absl::OkStatus();
  sample.names.resize(is_short);
  std::copy_n(header.cells.begin(), header.width, std::back_inserter(sample.names));
  for (size_t i = 0; i < width; ++i) {
    if (sample.columns[i] == kEmpty && !sample.names[i].empty()) sample.columns[i] = kNumbers;
  }
  return absl::OkStatus();
}

// Passes over the columns whose headings say that they number the rows, and asks about any other.
absl::Status FindRowNumbers(Sample& sample) {
  std::vector<ColumnKind>& columns = sample.columns;
  for (size_t i = 0; i < sample.names.size() && sample.NumberCount() > 1; ++i) {
    const std::string name = absl::AsciiStrToLower(sample.names[i]);
    const bool is_unnamed = name.starts_with("unnamed: 0") || (name + sample.names[0]).empty();
    const bool is_index = count(kIndexNames, name) > 0 && all_of(sample.CellsIn(i), IsWhole);
    if (columns[i] == kNumbers && (is_unnamed || is_index)) columns[i] = kRowNumbers;
  }
  const size_t first = std::ranges::find(columns, kNumbers) - columns.begin();
  const Cells cells = sample.CellsIn(first);
  const double step = StepOf(cells);
  // A few numbers may count by chance, and in a table made by arange all columns do.
  const size_t enough = step != 1 ? 5 : cells[0] == "0" ? 2 : 3;
  if (step <= 0 || cells.size() < enough || sample.NumberCount() == 1) return absl::OkStatus();
  if (StepOf(sample.CellsIn(columns.size() - 1)) > 0) return absl::OkStatus();
  return InvalidArgument(
      "{} is ambiguous: values, or the rows' numbers; pass {} to leave it out, or {} to count it",
      sample.Label(first), sample.FlagWithout(first), sample.FlagWithout(columns.size()));
}

absl::Status ChooseColumns(const Cells& chosen, TextLayout& layout) {
  std::ranges::fill(layout.columns, kUnchosen);
  for (const std::string& each : chosen) {
    const size_t place = std::ranges::find(layout.names, each) - layout.names.begin() + 1;
    const int64_t headings = count(layout.names, each);
    const Cells ends = absl::StrSplit(each, absl::MaxSplits('-', 1));
    size_t first = 0;
    size_t last = 0;
    if (!absl::SimpleAtoi(ends[0], &first) || !absl::SimpleAtoi(ends.back(), &last) || first == 0 ||
        first > last || last > layout.columns.size()) {
      if (headings == 0)
        return InvalidArgument("it has no column '{}'; give a heading, or a number from 1 to {}",
                               Printable(each), layout.columns.size());
      first = last = place;
    }
    if (headings > 1 || (headings == 1 && (first != place || last != place)))
      return InvalidArgument("'{}' could mean two columns; give a range, such as {}-{}",
                             Printable(each), place, place);
    std::fill_n(&layout.columns[first - 1], last - first + 1, kNumbers);
  }
  return absl::OkStatus();
}

}  // namespace

bool TextLayout::HasWidth(const TextRow& row) const {
  return row.cells.size() >= columns.size() &&
         (row.width <= columns.size() || row.cells[columns.size()].starts_with('#'));
}

bool TextLayout::Fits(const TextRow& row) const {
  return HasWidth(row) && all_of(std::views::iota(size_t{0}, columns.size()), [&](size_t i) {
           return columns[i] != kNumbers || IsNumber(row.cells[i]) || IsMissing(row.cells[i]);
         });
}

bool TextLayout::IsComment(const TextRow& row) const {
  if (!absl::StartsWith(absl::StripLeadingAsciiWhitespace(row.text), "#")) return false;
  const std::string word = WordsOf(row.text)[0];
  const bool is_label = word != "#" && columns[0] == kText && Fits(row);
  return !is_label && !IsMissing(word) && !word.ends_with('!');
}

std::string TextLayout::Label(size_t column) const {
  const bool has_name = column < names.size() && !names[column].empty();
  return fmt::format("column {}{}", column + 1,
                     has_name ? " (" + Printable(names[column], 40) + ")" : "");
}

std::string TextLayout::FlagWithout(size_t left_out) const {
  const auto is_in = [&](size_t i) {
    return i < columns.size() && columns[i] == kNumbers && i != left_out;
  };
  std::string ranges;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (is_in(i) && !is_in(i - 1)) ranges += fmt::format("{}{}-", ranges.empty() ? "" : ",", i + 1);
    if (is_in(i) && !is_in(i + 1)) ranges += std::to_string(i + 1);
  }
  return "--columns " + ranges;
}

absl::StatusOr<TextLayout> FindLayout(const Bytes& bytes, const TextOptions& options) {
  ASSIGN_OR_RETURN(Sample sample, ChooseSeparator(bytes, options));
  RETURN_IF_ERROR(FindHeader(sample, options));
  RETURN_IF_ERROR(options.columns.empty() ? FindRowNumbers(sample)
                                          : ChooseColumns(options.columns, sample));
  return static_cast<const TextLayout&>(sample);
}

}  // namespace calibrant
