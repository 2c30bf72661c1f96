#include "common/files/text.h"

#include <cstring>
#include <memory>
#include <utility>

#include "common/files/text_cells.h"
#include "common/files/text_dialect.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

// Whether a number's comma could separate thousands, as in "12,345".
bool CouldBeThousands(std::string_view number) {
  const size_t start = number.find_first_not_of("+-");
  const size_t comma = number.find(',');
  return number[start] != '0' && comma > start && comma - start <= 3 &&
         number.size() == comma + 4 &&
         number.find_first_not_of("0123456789", comma + 1) == std::string_view::npos;
}

// Reads a table's values in order, and holds no more than one cell.
class TableReader {
 public:
  TableReader(const Bytes& bytes, const TextDialect& dialect) : chars_(bytes), dialect_(dialect) {
    while (chars_.line() < dialect_.first_line && chars_.Get() != CharReader::kEnd) {
    }
  }

  // None at the end.
  absl::StatusOr<std::optional<float>> Next() {
    while (true) {
      if (row_ended_) RETURN_IF_ERROR(EndRow());
      if (cells_ == 0 && chars_.Peek() == CharReader::kEnd) break;
      line_ = chars_.line();
      row_ended_ = ReadCell(chars_, dialect_.delimiter, cell_);
      ++cells_;
      if (cell_.empty() || (dialect_.row_labels && cells_ == 1)) continue;
      // Empty cells are harmless only at the end of a row.
      if (const int64_t expected = ++values_ + (dialect_.row_labels ? 1 : 0); cells_ != expected) {
        return InvalidArgument("line {}, column {} is empty; write nan for a missing value", line_,
                               expected);
      }
      return Parse();
    }
    RETURN_IF_ERROR(chars_.status());
    RETURN_IF_ERROR(doubt_);
    return std::nullopt;
  }

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }

 private:
  absl::Status EndRow() {
    RETURN_IF_ERROR(chars_.status());
    const int64_t values = std::exchange(values_, 0);
    cells_ = 0;
    row_ended_ = false;
    if (values == 0) return absl::OkStatus();
    if (++rows_ == 1) columns_ = values;
    if (values == columns_) return absl::OkStatus();
    return InvalidArgument(
        "line {} has {} values where the rows above have {}{}", line_, values, columns_,
        values < columns_ && chars_.Peek() == CharReader::kEnd ? "; is the file cut short?" : "");
  }

  absl::StatusOr<std::optional<float>> Parse() {
    const std::optional<double> value = ParseNumber(cell_);
    if (!value) {
      RETURN_IF_ERROR(chars_.status());
      if (IsMissingMark(cell_)) return Fault("is not a number; write nan for a missing value");
      const bool grouped = cell_.find_first_not_of("+-0123456789., ") == std::string::npos;
      return Fault(grouped ? "is not a number; remove any thousands separators"
                           : "is not a number");
    }
    if (const size_t mark = cell_.find_first_of(".,"); mark != std::string::npos) {
      RETURN_IF_ERROR(NoteDecimalMark(cell_[mark]));
    }
    return static_cast<float>(*value);
  }

  absl::Status NoteDecimalMark(char mark) {
    // Semicolons are used where the comma is the decimal mark.
    const bool doubtful = mark == ',' && dialect_.delimiter != ';' && CouldBeThousands(cell_);
    if (!dialect_.decimal_mark) {
      dialect_.decimal_mark = mark;
      if (doubtful) {
        doubt_ =
            Fault("is ambiguous: pass --decimal-mark comma, or remove the thousands separators");
      }
    }
    if (mark != dialect_.decimal_mark) {
      return Fault(
          fmt::format("has a '{}' where the decimal mark is '{}'", mark, *dialect_.decimal_mark));
    }
    if (!doubtful) doubt_ = absl::OkStatus();
    return absl::OkStatus();
  }

  absl::Status Fault(std::string_view what) const {
    return InvalidArgument("line {}, column {}: '{}' {}", line_, cells_, Printable(cell_, 40),
                           what);
  }

  CharReader chars_;
  TextDialect dialect_;
  std::string cell_;
  int64_t line_ = 0;
  int64_t cells_ = 0;  // In this row so far.
  int64_t values_ = 0;
  bool row_ended_ = false;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  absl::Status doubt_;  // Stands until some number shows that commas are decimal.
};

// Reads forwards, and starts again to go back.
struct ValueCursor {
  absl::Status Read(int64_t offset, std::span<std::byte> out) {
    const int64_t first = offset / SizeOf(DType::kFloat32);
    const int64_t end = first + std::ssize(out) / SizeOf(DType::kFloat32);
    if (table == nullptr || first < position) {
      table = std::make_unique<TableReader>(bytes, dialect);
      position = 0;
    }
    for (; position < end; ++position) {
      ASSIGN_OR_RETURN(const std::optional<float> value, table->Next());
      if (!value) return DataLoss("it changed while it was being read");
      if (position >= first)
        std::memcpy(&out[(position - first) * sizeof(float)], &*value, sizeof(float));
    }
    if (position == count) table.reset();
    return absl::OkStatus();
  }

  Bytes bytes;
  TextDialect dialect;
  int64_t count = 0;
  std::unique_ptr<TableReader> table;
  int64_t position = 0;
};

}  // namespace

absl::StatusOr<FileTensor> ReadText(const Bytes& bytes, const TextOptions& options,
                                    const OnProgress& on_progress) {
  ASSIGN_OR_RETURN(const TextDialect dialect, FindDialect(bytes, options));
  const auto read_and_report = [&](int64_t offset, std::span<std::byte> out) {
    on_progress(offset, bytes.size);
    return bytes.read(offset, out);
  };
  TableReader table({bytes.size, read_and_report}, dialect);
  for (std::optional<float> value = 0; value;) {
    ASSIGN_OR_RETURN(value, table.Next());
  }
  const int64_t count = table.rows() * table.columns();
  const Shape shape =
      table.rows() > 1 && table.columns() > 1 ? Shape{table.rows(), table.columns()} : Shape{count};
  const auto cursor = std::make_shared<ValueCursor>(ValueCursor{bytes, dialect, count});
  return FileTensor{
      .source = {DType::kFloat32, shape, std::bind_front(&ValueCursor::Read, cursor)}};
}

}  // namespace calibrant
