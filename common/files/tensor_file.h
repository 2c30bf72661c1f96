// Tensor files as people save them: .npy, .npz, .safetensors and numeric text.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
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

// Settles what a text file leaves open.
struct TextOptions {
  std::optional<char> decimal_mark;  // '.' or ','.
  std::optional<bool> header;        // Whether the first full row names the columns.
};

// Told how far the check of a file has come, in bytes.
using OnProgress = std::function<void(int64_t done, int64_t total)>;

// Tells the format from the contents, and checks the whole file before it
// returns, in little memory. The file stays open while its tensors exist. All
// errors, the sources' too, name the file.
absl::StatusOr<std::vector<FileTensor>> OpenTensorFile(
    const std::string& path, const TextOptions& text_options = {},
    const OnProgress& on_progress = [](int64_t, int64_t) {});

}  // namespace calibrant
