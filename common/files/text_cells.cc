#include "common/files/text_cells.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/charconv.h"
#include "absl/strings/str_replace.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr int64_t kBlockBytes = 1 << 16;

// No number is longer, so the rest of a cell need not be kept.
constexpr size_t kMaxCellBytes = 400;

void AppendUtf8(unsigned unit, std::string& out) {
  if (unit >= 0xD800 && unit <= 0xDFFF) unit = '?';  // Only titles hold these.
  if (unit >= 0x800) out += static_cast<char>(0xE0 | unit >> 12);
  if (unit >= 0x80) out += static_cast<char>((unit >= 0x800 ? 0x80 : 0xC0) | (unit >> 6 & 0x3F));
  out += static_cast<char>(unit >= 0x80 ? 0x80 | (unit & 0x3F) : unit);
}

// U+FF01 to U+FF3F, which East Asian keyboards type, are ASCII's '!' to '_'.
void NarrowFullWidthForms(std::string& text) {
  size_t kept = text.find("\xEF\xBC");
  if (kept == std::string::npos) return;
  for (size_t i = kept; i < text.size(); ++i) {
    const bool wide = text.compare(i, 2, "\xEF\xBC") == 0 && i + 2 < text.size();
    if (wide) i += 2;
    text[kept++] = wide ? static_cast<char>(0x20 + (text[i] & 0x3F)) : text[i];
  }
  text.resize(kept);
}

bool IsBlank(int c, char delimiter) { return c == ' ' || (c == '\t' && delimiter != '\t'); }

}  // namespace

std::string CharReader::ReadLine(size_t limit) {
  std::string line;
  for (int c = Get(); c != kEnd && c != '\n'; c = Get()) {
    if (line.size() < limit) line += static_cast<char>(c);
  }
  return line;
}

bool CharReader::Refill() {
  for (text_.clear(), at_ = 0; text_.empty() && offset_ < bytes_.size && status_.ok();) {
    absl::StatusOr<std::string> block = bytes_.Peek(offset_, kBlockBytes);
    if (!block.ok()) {
      status_ = block.status();
      break;
    }
    text_ = absl::StrReplaceAll(Decode(*std::move(block)), {{"\r\r\n", "\n"},
                                                            {"\r\n", "\n"},
                                                            {"\r", "\n"},
                                                            {"\x1A", ""},
                                                            {"\uFEFF", ""},
                                                            {"\u2212", "-"},
                                                            {"\u00A0", " "}});
    NarrowFullWidthForms(text_);
    if (text_.find('\0') != std::string::npos) {
      status_ = InvalidArgument("it is not .npy, .npz, .safetensors or text");
      text_.clear();
    }
  }
  return !text_.empty();
}

// Consumes a block. Unless it is the last, a line ending or character that may
// be cut at its end is left for the next.
std::string CharReader::Decode(std::string block) {
  if (offset_ == 0 && block.starts_with("\xFF\xFE")) encoding_ = Encoding::kUtf16Little;
  if (offset_ == 0 && block.starts_with("\xFE\xFF")) encoding_ = Encoding::kUtf16Big;
  const size_t width = encoding_ == Encoding::kUtf8 ? 1 : 2;
  const auto unit_at = [&](size_t i) -> unsigned {
    const auto first = static_cast<uint8_t>(block[i]);
    if (width == 1) return first;
    const auto second = static_cast<uint8_t>(block[i + 1]);
    return encoding_ == Encoding::kUtf16Little ? second << 8 | first : first << 8 | second;
  };
  if (offset_ + std::ssize(block) < bytes_.size) {
    const auto unsafe = [&](unsigned unit) { return unit == '\r' || unit >= 0x80; };
    while (block.size() > kBlockBytes / 2 && unsafe(unit_at(block.size() - width)))
      block.resize(block.size() - width);
  }
  offset_ += std::ssize(block);
  if (width == 1) return block;
  if (block.size() % 2 != 0) status_ = DataLoss("it is cut short in the middle of a character");
  std::string text;
  for (size_t i = 0; i + 1 < block.size(); i += 2) AppendUtf8(unit_at(i), text);
  return text;
}

bool ReadCell(CharReader& reader, char delimiter, std::string& cell) {
  cell.clear();
  while (IsBlank(reader.Peek(), delimiter)) reader.Get();
  bool quoted = false;
  int c = reader.Get();
  for (; c != CharReader::kEnd && c != '\n'; c = reader.Get()) {
    if (c == '"') {
      quoted = !quoted;
    } else if (!quoted && (c == delimiter || (delimiter == ' ' && c == '\t'))) {
      break;
    } else if (!quoted && c == '#') {
      // Spreadsheets write their errors with a '#' too.
      const std::string comment = "#" + reader.ReadLine(kMaxCellBytes);
      const std::string word = comment.substr(0, comment.find_first_of(" \t,;"));
      if (IsMissingMark(word)) cell += word;
      c = '\n';
      break;
    } else if (cell.size() <= kMaxCellBytes) {
      cell += static_cast<char>(c);
    }
  }
  absl::StripAsciiWhitespace(&cell);
  if (quoted) cell.insert(0, "\"");  // Never closed, so it is no number.
  return c == CharReader::kEnd || c == '\n';
}

bool IsMissingMark(std::string_view cell) {
  constexpr std::string_view kMarks[] = {"na",   "n/a",     "null",    "none",  "-",     "?",
                                         "#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?"};
  return std::ranges::count(kMarks, absl::AsciiStrToLower(std::string(cell))) > 0;
}

std::optional<double> ParseNumber(std::string_view cell) {
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  if (cell.empty() || cell.size() > kMaxCellBytes) return std::nullopt;
  char text[kMaxCellBytes];
  const char* end = std::ranges::transform(cell, text, [](char c) {
                      if (c == 'D' || c == 'd') return 'e';
                      return c == ',' ? '.' : c;
                    }).out;
  double value = 0;
  // Out of range is no fault: it is zero or infinite as a float32 in any case.
  const absl::from_chars_result result = absl::from_chars(text, end, value);
  if (result.ptr != end || result.ec == std::errc::invalid_argument) return std::nullopt;
  return value;
}

}  // namespace calibrant
