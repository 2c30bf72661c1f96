#include "common/files/text_rows.h"

#include <csv.h>
#include <iconv.h>

#include <map>

#include "absl/strings/charconv.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace calibrant {
namespace {

constexpr int64_t kBlockBytes = 1 << 16;
constexpr size_t kMaxCellBytes = 16 << 20;

// Takes the whole characters out of `bytes`.
std::string FromUtf16(const char* encoding, std::string& bytes) {
  std::string text(2 * bytes.size(), '\0');
  std::pair in(bytes.data(), bytes.size());
  std::pair out(text.data(), text.size());
  iconv_t decoder = iconv_open("UTF-8", encoding);
  iconv(decoder, &in.first, &in.second, &out.first, &out.second);
  iconv_close(decoder);
  bytes.erase(0, bytes.size() - in.second);
  return text.erase(text.size() - out.second);
}

// With ASCII for what typesetting and East Asian keyboards put into numbers.
Cells LinesOf(std::string text, char separator) {
  absl::StrReplaceAll({{"\r\r\n", "\n"}, {"\r\n", "\n"}, {"\r", "\n"}, {"\x1A", ""}}, &text);
  std::map<std::string, std::string> forms = {{"\uFEFF", ""}, {"\u2212", "-"}, {"\u00A0", " "}};
  for (char c = '!'; c <= '_'; ++c) forms[{'\xEF', '\xBC', static_cast<char>(c + 0x60)}] = c;
  if (separator == kBlanks) forms["\t"] = " ";
  return absl::StrSplit(absl::StrReplaceAll(text, forms), '\n');
}

// Cuts off a comment that follows numbers. 1.#INF, #N/A and a label such as #ff0000 are none.
std::string WithoutComment(const std::string& line, char separator) {
  const size_t at = line.find('#');
  const Cells before = WordsOf(line.substr(0, at == std::string::npos ? 0 : at));
  if (before.empty() || !std::ranges::all_of(before, IsNumber)) return line;
  const bool is_apart = line[at - 1] == ' ' && separator != ' ';
  const bool is_comment = is_apart || absl::ascii_isdigit(line[at - 1]) || line[at + 1] == ' ';
  return is_comment && !IsMissing(WordsOf(line.substr(at))[0]) ? line.substr(0, at) : line;
}

// Gathers one row's cells, from as many lines as its quotes span.
struct Splitter : csv_parser {
  Splitter(char separator, bool has_quotes) : csv_parser(), keeps_empty(separator != kBlanks) {
    csv_init(this, CSV_STRICT | CSV_REPALL_NL | CSV_EMPTY_IS_NULL);
    csv_set_delim(this, keeps_empty ? separator : ' ');
    csv_set_quote(this, has_quotes ? '"' : '\0');
  }
  ~Splitter() { csv_free(this); }

  // False for a quotation mark that neither begins nor ends a cell.
  bool Add(const std::string& line) {
    const auto on_cell = [](void* text, size_t size, void* data) {
      if (auto* self = static_cast<Splitter*>(data); text != nullptr || self->keeps_empty)
        self->cells.emplace_back(absl::StripAsciiWhitespace({static_cast<char*>(text), size}));
    };
    csv_set_blk_size(this, entry_size + line.size());  // Or a long cell grows by 128 bytes a time.
    return csv_parse(this, line.data(), line.size(), on_cell, nullptr, this) == line.size();
  }

  bool keeps_empty;
  Cells cells;
};

}  // namespace

absl::Status ForEachRow(const Bytes& bytes, char separator, int64_t skipped_lines,
                        const std::function<absl::Status(const TextRow&)>& visit) {
  TextRow row;
  int64_t line = 0;
  std::optional<Splitter> splitter;
  const auto unclosed = [&] { return InvalidArgument("line {}: a quote is not closed", row.line); };
  const auto take = [&](const std::string& text, bool has_ending) {
    if (++line <= skipped_lines) return absl::OkStatus();
    if (!splitter) {
      row = {.line = line, .text = WithoutComment(text, separator), .has_ending = has_ending};
      splitter.emplace(separator, !row.IsRemark());
    }
    if (!splitter->Add((line == row.line ? row.text : text) + '\n')) {
      // R escapes a mark with a backslash. Any other stray one is only text, as in: 5" disk.
      const bool is_escaped = absl::StrReplaceAll({{"\\\"", "'"}}, &row.text) > 0;
      if (line > row.line || !splitter.emplace(separator, is_escaped).Add(row.text + '\n'))
        return unclosed();
    }
    if (splitter->entry_pos > kMaxCellBytes) return unclosed();
    if (splitter->quoted != 0) return absl::OkStatus();
    row.cells = std::move(splitter->cells);
    splitter.reset();
    row.width = row.cells.size();
    while (row.width > 0 && row.cells[row.width - 1].empty()) --row.width;
    return visit(row);
  };

  ASSIGN_OR_RETURN(const std::string mark, bytes.Peek(0, 2));
  std::string undecoded;
  std::string rest;  // Of a line that has not ended yet.
  for (int64_t offset = 0; offset < bytes.size; offset += kBlockBytes) {
    ASSIGN_OR_RETURN(std::string block, bytes.Peek(offset, kBlockBytes));
    const bool is_last = offset + kBlockBytes >= bytes.size;
    if (mark == "\xFF\xFE") block = FromUtf16("UTF-16LE", undecoded += block);
    if (mark == "\xFE\xFF") block = FromUtf16("UTF-16BE", undecoded += block);
    if (undecoded.size() > (is_last ? 0 : 3)) return DataLoss("its UTF-16 is damaged or cut short");
    if (absl::StrContains(block, '\0'))
      return InvalidArgument("it is not .npy, .npz, .safetensors or text");
    // A '\r' at the block's end may be the start of "\r\n".
    const size_t end = block.find_last_of("\r\n", block.find_last_not_of('\r')) + 1;
    rest += end == 0 || is_last ? std::exchange(block, "") : block.substr(0, end);
    if (end == 0 && !is_last) continue;
    const Cells lines = LinesOf(std::exchange(rest, block.erase(0, end)), separator);
    for (size_t i = 0; i < lines.size() - lines.back().empty(); ++i)
      RETURN_IF_ERROR(take(lines[i], i + 1 < lines.size()));
  }
  return splitter ? unclosed() : absl::OkStatus();
}

std::optional<double> ParseNumber(const std::string& cell) {
  const auto parse = [](std::string_view text) {
    if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
    double value = 0;  // Out of range is no fault: as a float32 it is zero or infinite in any case.
    const bool is_whole = absl::from_chars(text.begin(), text.end(), value).ptr == text.end();
    return is_whole && !text.empty() ? std::optional(value) : std::nullopt;
  };
  if (const std::optional<double> value = parse(cell); value || cell.ends_with(',')) return value;
  // Older Windows programs write 1.#INF, -1.#IND and 1.#QNAN, and pad them with zeros.
  std::string text = cell;
  if (absl::StrContains(text, '#')) text.erase(text.find_last_not_of("0e+") + 1);
  absl::StrReplaceAll({{"1.#INF", "inf"}, {"1.#IND", "nan"}, {"1.#QNAN", "nan"}}, &text);
  return parse(absl::StrReplaceAll(text, {{",", "."}, {"D", "e"}, {"d", "e"}}));
}

bool IsMissing(const std::string& cell) {
  static const Cells marks =
      WordsOf("na n/a <na> null none - ? . \\n #n/a #nv #null! #div/0! #value! #num! #ref! #name?");
  if (cell == "Na") return false;  // Sodium heads many a column.
  return cell.empty() || std::ranges::count(marks, absl::AsciiStrToLower(cell.substr(0, 8))) > 0;
}

Cells WordsOf(const std::string& text) {
  return absl::StrSplit(text, absl::ByAnyChar(",;| \t\"[]()"), absl::SkipEmpty());
}

}  // namespace calibrant
