// Tensor files as people save them: .npy, .npz, .safetensors and numeric text.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files/file.h"
#include "common/tensor_source.h"

namespace calibrant {

struct FileTensor {
  // Its name in a .npz or .safetensors file. None in the other formats.
  std::optional<std::string> key;

  TensorSource source;

  // Whether it is stored in Fortran order. `source` is then its transpose, with
  // the axes reversed, so that it can be read from front to back.
  bool transposed = false;
};

// A part of a text file that was read as values, which is by far the likelier of two readings.
struct Caution {
  std::string part;  // Such as "column 1".
  std::string flag;  // The flag that gives the other reading.
};

struct TensorFile {
  // Takes one of several tensors. An Unimplemented one is passed over, and other errors are
  // returned.
  absl::Status Add(std::string_view key, absl::StatusOr<FileTensor> tensor);

  std::vector<FileTensor> tensors;
  std::vector<Caution> cautions;
  std::set<std::string, std::less<>> keys;  // All that Add has had, without any ":0".

  // What the file holds beside them, such as "tensor ids: its type '<U3' is no real number".
  std::vector<std::string> passed_over;
};

// Unimplemented for too many axes, which is no damage.
absl::Status CheckFileShape(const Shape& shape);

// The error for a file that the Python SDK's command reads. `what` is such as "a Parquet file".
absl::Status NeedsPython(std::string_view what);

// A column's heading, or some columns' numbers.
struct ColumnChoice {
  // Takes the numbers from a text such as "3" or "2-5", which may be a heading all the same.
  static ColumnChoice Of(const std::string& text);

  std::string text;
  size_t first = 0;  // From 1. Both are 0 unless the text is a number or a range.
  size_t last = 0;
};

// Settles what a text file leaves open.
struct TextOptions {
  std::optional<char> decimal_mark;   // '.' or ','.
  std::optional<bool> header;         // Whether the first full row names the columns.
  std::optional<char> separator;      // ' ' is one space, and kBlanks any run of spaces and tabs.
  std::vector<ColumnChoice> columns;  // Default all that hold numbers.
  int64_t skipped_lines = 0;
  bool keep_empty_rows = false;  // As rows of missing values.
};

inline constexpr char kBlanks = '\0';

// Opens a file, or the folder of a checkpoint. It tells the format from the contents, and checks
// the whole file before it returns, in little memory. The file stays open while its tensors exist,
// of which there is at least one. All errors, the sources' too, name the file.
absl::StatusOr<TensorFile> OpenTensorFile(
    const std::string& path, const TextOptions& text_options = {},
    const OnProgress& on_progress = [](int64_t, int64_t) {});

}  // namespace calibrant
