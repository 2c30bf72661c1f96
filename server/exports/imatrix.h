// llama.cpp's importance matrix: for each weight, the sum of squares of each of its input channels.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/summary/digest.h"

namespace calibrant {

class Imatrix {
 public:
  // Adds the input of the layer that Transformers calls `path`. An expert may have had no values.
  // An error changes nothing. It is AlreadyExists if llama.cpp has one name for two layers.
  absl::Status Add(std::string_view path, const Digest& input);

  // How many numbers the file will hold.
  int64_t ValueCount() const;

  // The GGUF file. `dataset` says where the figures are from.
  absl::StatusOr<std::string> Render(std::string_view dataset) const;

 private:
  struct Sums {
    std::vector<float> squares;
    float count = 0;
  };

  // By expert, or 0 alone.
  using Experts = std::map<int, Sums>;

  static size_t WidthOf(const Experts& experts);

  std::map<std::string, Experts> weights_;  // By llama.cpp's names.
};

}  // namespace calibrant
