#include "common/files/text_layout.h"

#include <map>

namespace calibrant {
namespace {

using enum ColumnKind;
using std::ranges::all_of, std::ranges::any_of, std::ranges::count, std::ranges::count_if;

constexpr size_t kSampleBytes = 1 << 20;
constexpr std::string_view kIndexNames[] = {"epoch", "id", "idx", "index", "iter", "row", "step"};

bool HasComma(const std::string& x) { return count(x, ',') > 0 && IsNumber(x); }
bool IsFraction(const std::string& x) { return HasComma(x) || (count(x, '.') > 0 && IsNumber(x)); }
bool IsWhole(const std::string& x) { return !x.empty() && all_of(x, absl::ascii_isdigit); }
bool HasNumber(const TextRow& row) { return any_of(row.cells, IsNumber); }
bool HasDecimalComma(const TextRow& row) { return any_of(row.cells, HasComma); }

// Whether a cell is one number, or is made of several as "1,234.5" and "1.5;2" are.
bool IsNumeric(const std::string& x) { return !WordsOf(x).empty() && all_of(WordsOf(x), IsNumber); }

// Whether a cell was meant as a value, though it may be a faulty one.
bool LooksLikeValue(const std::string& x) {
  const char first = x[std::min(x.find_first_not_of("+-.,[(#"), x.size())];
  return IsNumeric(x) || (absl::ascii_isdigit(first) && count(x, ' ') == 0);
}

// Whether an unquoted cell holds a number beside what may be the real separator.
bool IsHalfSplit(const TextRow& row) {
  const char* separators = count(row.text, '\t') > 0 ? "\t" : ",;|";
  const std::span cells(row.cells.data(), std::min<size_t>(row.cells.size(), 100));
  return any_of(cells, [&](const std::string& x) {
    const bool joins = x.find_first_of(separators) < x.size() && any_of(WordsOf(x), IsNumber);
    return (joins || IsNumeric(x)) && !IsNumber(x) && !absl::StrContains(row.text, '"' + x);
  });
}

Cells ColumnOf(const std::vector<TextRow>& rows, size_t column) {
  Cells cells;
  for (const TextRow& row : rows) cells.push_back(column < row.width ? row.cells[column] : "");
  return cells;
}

// Whether the cells are whole numbers that rise by `step`.
bool CountsUp(const Cells& cells, double step = 1) {
  const auto skips = [&](auto& a, auto& b) { return *ParseNumber(b) != *ParseNumber(a) + step; };
  return all_of(cells, IsWhole) && std::ranges::adjacent_find(cells, skips) == cells.end();
}

// A file's first rows as one separator splits them, without empty rows and comments.
struct Sample : TextLayout {
  bool HasHeader() const { return !above.empty() && above.back().width == columns.size(); }

  std::vector<TextRow> above;  // The titles and the header.
  std::vector<TextRow> body;
  bool lacks_heading = false;  // Over a first column of whole numbers.
  int64_t clean_count = 0;     // Of the rows in `body` that fit, and are split all the way.
};

// The rows with numbers decide. The later ones weigh more, since titles come first.
std::vector<ColumnKind> FindColumns(std::vector<TextRow> rows) {
  std::erase_if(rows, std::not_fn(HasNumber));
  std::map<size_t, int64_t, std::greater<>> votes = {{0, 0}};
  for (const TextRow& row : rows)
    votes[row.cells.size()] += row.has_ending && row.text[0] != '#' ? row.line : 0;
  const auto chosen = std::ranges::max_element(votes, {}, [](auto each) { return each.second; });
  std::erase_if(rows, [&](const TextRow& row) { return row.cells.size() != chosen->first; });
  std::vector<ColumnKind> columns(chosen->first, kEmpty);
  for (size_t i = 0; i < columns.size(); ++i) {
    Cells cells = ColumnOf(rows, i);
    if (all_of(cells, &std::string::empty)) continue;
    std::erase_if(cells, IsMissing);
    const bool are_values = 2 * count_if(cells, LooksLikeValue) >= std::ssize(cells);
    columns[i] = cells.empty() || (are_values && any_of(cells, IsNumeric)) ? kNumbers : kText;
  }
  return columns;
}

absl::StatusOr<Sample> ReadSample(const Bytes& bytes, char separator, const TextOptions& options) {
  std::vector<TextRow> rows;
  size_t size = 0;
  const auto keep = [&](const TextRow& row) {
    if (!row.IsBlank() && !row.IsRemark()) size += sizeof(row) + rows.emplace_back(row).text.size();
    return size < kSampleBytes || rows.size() < 3 ? absl::OkStatus() : absl::CancelledError();
  };
  const absl::Status status = ForEachRow(bytes, separator, options.skipped_lines, keep);
  if (!absl::IsCancelled(status)) RETURN_IF_ERROR(status);
  Sample sample = {{.separator = separator, .columns = FindColumns(rows)}};
  const size_t cell_count = sample.columns.size();
  const bool splits = cell_count > 1 || separator == options.separator.value_or(kBlanks);
  std::erase_if(rows, [&](const TextRow& row) { return sample.IsComment(row); });
  auto first = std::ranges::find_if(rows, HasNumber);
  if (!splits || sample.NumberCount() == 0 || first == rows.end())
    return NotFound("it holds no row of numbers");

  while (sample.columns.back() == kEmpty) sample.columns.pop_back();
  const auto is_data = [&](const TextRow& row) { return HasNumber(row) && sample.Fits(row); };
  if (any_of(rows, is_data)) first = std::ranges::find_if(rows, is_data);
  while (first != rows.begin() && sample.Fits(first[-1])) --first;  // It has only missing values.
  sample.above.assign(rows.begin(), first);
  sample.body.assign(first, rows.end());
  if (first != rows.begin() && first[-1].width <= cell_count)  // It may name empty last columns.
    sample.columns.resize(std::max(sample.columns.size(), first[-1].width), kEmpty);
  for (const TextRow& row : sample.body)
    sample.clean_count += row.has_ending && sample.Fits(row) && !IsHalfSplit(row);
  return sample;
}

// Takes the first separator that splits the most rows cleanly, and if it can finds a header.
absl::StatusOr<Sample> ChooseSeparator(const Bytes& bytes, const TextOptions& options) {
  absl::StatusOr<Sample> best = ReadSample(bytes, options.separator.value_or(';'), options);
  if (options.separator) return best;
  for (const char separator : {'|', '\t', ',', kBlanks, ' '}) {
    absl::StatusOr<Sample> next = ReadSample(bytes, separator, options);
    if (!next.ok() && !absl::IsNotFound(best.status())) continue;
    const int64_t gain = best.ok() ? next->clean_count - best->clean_count : 1;
    // "1,5" is two cells or one. No whole number is written as "-0" or "05".
    if (gain == 0 && best->separator == ',' && any_of(next->body, HasDecimalComma)) {
      if (options.decimal_mark) return options.decimal_mark == ',' ? next : best;
      const bool is_named = best->HasHeader();  // Though "Preis, EUR" may be one heading.
      if (is_named && !absl::StrContains(best->above.back().text, ", ")) return best;
      const Cells wholes = ColumnOf(best->body, 0);
      const auto is_padded = [&](auto& x) { return !is_named && x.size() > 1 && x[0] == '0'; };
      if (count(wholes, "-0") > 0 || any_of(ColumnOf(best->body, 1), is_padded)) return next;
      if (next->HasHeader() && (wholes.size() < 5 || !CountsUp(wholes))) return next;
      return Doubt(best->body[0], "ambiguous: pass --decimal-mark point or --decimal-mark comma");
    }
    if (gain > 0 || (gain == 0 && next->HasHeader() && !best->HasHeader())) best = std::move(next);
  }
  return best;
}

// Whether the first row of numbers may name the columns, as pandas' 0,1,2 and a row of years do.
bool MayBeHeader(const std::vector<TextRow>& body) {
  Cells first = body[0].cells;
  const bool has_corner = std::erase_if(first, std::not_fn(IsNumber)) > 0;
  if (body.size() < 2 || first.empty() || !all_of(first, IsWhole)) return false;
  const bool is_sorted = std::ranges::is_sorted(first, {}, ParseNumber);
  const Cells left = ColumnOf(body, 0);
  const bool is_over_index = count(left, "") == 1 && (first[0] == "0" || !any_of(left, IsFraction));
  if (left[0].empty()) return is_sorted && is_over_index;
  const bool has_fractions = any_of(body, [](auto& row) { return any_of(row.cells, IsFraction); });
  const bool is_arange = CountsUp(left, static_cast<double>(first.size()));
  if (!has_fractions && (first.size() < 3 || is_arange)) return false;
  const bool are_years = first.size() > 1 && first[0].size() == 4;
  return has_corner ? is_sorted || are_years : CountsUp(first) && (first[0] == "0" || are_years);
}

// Settles the header, and checks that no row above the data is a faulty row of it.
absl::Status FindHeader(Sample& sample, const TextOptions& options) {
  const size_t width = sample.columns.size();
  const Cells& top = sample.body[0].cells;
  const bool has_quoted_header = !sample.above.empty() && sample.above.back().text[0] == '"';
  const bool may_be = !sample.HasHeader() && !has_quoted_header && MayBeHeader(sample.body);
  if (may_be && !options.header && !top[0].empty())
    return Doubt(sample.body[0], "ambiguous: values, or headings; pass --header or --no-header");
  if (sample.above.empty() && !options.header && top[0] == "0" && CountsUp(top))
    sample.cautions.push_back({"its first row", "--header"});
  bool is_below_header = false;
  for (const TextRow& row : sample.above) {
    const size_t values = count_if(row.cells, LooksLikeValue);
    const bool is_full = row.width == width;
    const bool has_number = any_of(WordsOf(row.text), width > 1 ? IsNumber : IsFraction);
    const bool is_like_data = is_full && (values > 0 || count(sample.columns, kText) > 0);
    if (is_below_header ? has_number || is_like_data : !is_full && 2 * values > row.width)
      return Doubt(row, fmt::format("no good row; correct it, or pass --skip-lines {}", row.line));
    if (is_full && options.header != true && (2 * values >= width || any_of(row.cells, IsFraction)))
      return Doubt(row, "neither numbers nor clearly a header; correct it, or pass --header");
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
  sample.lacks_heading = header.width + 1 == width && all_of(ColumnOf(sample.body, 0), IsWhole);
  if (sample.lacks_heading && header.text.find_first_of("\" ") == 0) sample.names = {""};
  if (sample.names.size() + header.width != width) return absl::OkStatus();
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
    const bool is_index = count(kIndexNames, name) > 0 && all_of(ColumnOf(sample.body, i), IsWhole);
    if (columns[i] == kNumbers && (is_unnamed || is_index)) columns[i] = kRowNumbers;
  }
  if (sample.NumberCount() == 1 || count(columns, kRowNumbers) > 0) return absl::OkStatus();
  const size_t first = std::ranges::find(columns, kNumbers) - columns.begin();
  const Cells cells = ColumnOf(sample.body, first);
  const size_t n = cells.size();
  const bool counts = n > 1 && CountsUp(cells) && (cells[0] == "0" || (cells[0] == "1" && n > 2));
  const bool stands_out = n > 2 && any_of(sample.body[0].cells, IsFraction);
  if (stands_out && sample.names.empty() && all_of(cells, IsWhole))
    sample.cautions.push_back({sample.Label(first), sample.FlagWithout(first)});
  if (!counts && !(sample.lacks_heading && stands_out)) return absl::OkStatus();
  return InvalidArgument("{} is ambiguous: pass {} if it numbers the rows, or {} if it is data",
                         sample.Label(first), sample.FlagWithout(first), sample.FlagWithout(-1));
}

absl::Status ChooseColumns(const TextOptions& options, TextLayout& layout) {
  const size_t width = layout.columns.size();
  for (ColumnKind& kind : layout.columns) kind = kind == kText ? kText : kUnchosen;
  for (auto [text, first, last] : options.columns) {
    const size_t place = std::ranges::find(layout.names, text) - layout.names.begin() + 1;
    const int64_t headings = count(layout.names, text);
    if (first == 0 || last > width) first = last = headings > 0 ? place : 0;
    if (first == 0) return InvalidArgument("it has no column '{}' among its {}", text, width);
    if (headings > 1 || (headings == 1 && (first != place || last != place)))
      return InvalidArgument("'{0}' could mean two columns; give a range, as {1}-{1}", text, place);
    std::fill_n(&layout.columns[first - 1], last - first + 1, kNumbers);
  }
  return absl::OkStatus();
}

}  // namespace

bool TextLayout::HasWidth(const TextRow& row) const {
  const size_t width = columns.size();
  return row.cells.size() >= width && (row.width <= width || row.cells[width].starts_with('#'));
}

bool TextLayout::Fits(const TextRow& row) const {
  const auto fits = [](auto is, auto& x) { return is != kNumbers || IsNumber(x) || IsMissing(x); };
  return HasWidth(row) && std::equal(columns.begin(), columns.end(), row.cells.begin(), fits);
}

bool TextLayout::IsComment(const TextRow& row) const {
  if (!absl::StartsWith(absl::StripLeadingAsciiWhitespace(row.text), "#")) return false;
  const std::string word = WordsOf(row.text)[0];
  const size_t at = std::ranges::find_if_not(row.cells, &std::string::empty) - row.cells.begin();
  const bool is_label = word != "#" && at < columns.size() && columns[at] == kText && Fits(row);
  return !is_label && !IsMissing(word) && !word.ends_with('!');
}

std::string TextLayout::Label(size_t column) const {
  const std::string name = column < names.size() ? Printable(names[column], 40) : "";
  return fmt::format("column {}{}", column + 1, name.empty() ? "" : " (" + name + ")");
}

std::string TextLayout::FlagWithout(size_t other) const {
  const size_t n = columns.size();
  const auto has = [&](size_t i) { return i != other && i < n && columns[i] == kNumbers; };
  std::string ranges;
  for (size_t i = 0; i < n; ++i) {
    if (has(i) && !has(i - 1)) ranges += fmt::format("{}{}-", ranges.empty() ? "" : ",", i + 1);
    if (has(i) && !has(i + 1)) ranges += std::to_string(i + 1);
  }
  return "--columns " + ranges;
}

absl::StatusOr<TextLayout> FindLayout(const Bytes& bytes, const TextOptions& options) {
  ASSIGN_OR_RETURN(Sample sample, ChooseSeparator(bytes, options));
  RETURN_IF_ERROR(FindHeader(sample, options));
  RETURN_IF_ERROR(options.columns.empty() ? FindRowNumbers(sample)
                                          : ChooseColumns(options, sample));
  return static_cast<const TextLayout&>(sample);
}

}  // namespace calibrant
