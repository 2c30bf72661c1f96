// The lowest layer of reading numeric text: characters, cells and numbers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/files/file.h"

namespace calibrant {

// Decodes UTF-8, or UTF-16 with a byte-order mark. Every kind of line ending
// becomes '\n', and typographic minus signs, no-break spaces and full-width digits
// become ASCII.
class CharReader {
 public:
  static constexpr int kEnd = -1;

  explicit CharReader(Bytes bytes) : bytes_(std::move(bytes)) {}

  // Reads text that is already decoded.
  explicit CharReader(std::string_view text) : text_(text) {}

  // kEnd at the end, and after an error.
  int Peek() { return at_ < text_.size() || Refill() ? static_cast<uint8_t>(text_[at_]) : kEnd; }

  int Get() {
    const int c = Peek();
    at_ += c != kEnd ? 1 : 0;
    line_ += c == '\n' ? 1 : 0;
    return c;
  }

  // Returns at most `limit` bytes of the line, and passes over the rest.
  std::string ReadLine(size_t limit);

  int64_t line() const { return line_; }
  const absl::Status& status() const { return status_; }

 private:
  enum class Encoding { kUtf8, kUtf16Little, kUtf16Big };

  bool Refill();
  std::string Decode(std::string block);

  Bytes bytes_;
  int64_t offset_ = 0;
  Encoding encoding_ = Encoding::kUtf8;
  std::string text_;
  size_t at_ = 0;
  int64_t line_ = 1;
  absl::Status status_;
};

// Reads a cell, without its quotes and the blanks around it, and returns whether
// it ended its line. The delimiter ' ' stands for any run of spaces and tabs.
// A comment, from '#' on, is passed over.
bool ReadCell(CharReader& reader, char delimiter, std::string& cell);

// Whether a cell is how some program writes a missing value or an error.
bool IsMissingMark(std::string_view cell);

// Accepts either decimal mark, Fortran's D exponent, nan and inf.
std::optional<double> ParseNumber(std::string_view cell);

}  // namespace calibrant
