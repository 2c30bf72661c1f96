// A small language model that learns to predict a text's next character.
#pragma once

#include <array>
#include <cstddef>
#include <random>
#include <string_view>
#include <vector>

namespace demo {

// Row-major.
struct Matrix {
  Matrix(size_t rows, size_t columns) : rows(rows), columns(columns), values(rows * columns) {}

  float* operator[](size_t row) { return &values[row * columns]; }
  const float* operator[](size_t row) const { return &values[row * columns]; }

  size_t rows;
  size_t columns;
  std::vector<float> values;
};

// Linear layers with ReLUs between them. The first takes the last few characters, one-hot.
class Model {
 public:
  static constexpr std::array<std::string_view, 5> kLayers = {"embed", "fc1", "fc2", "fc3", "head"};

  // One batch's way through the model.
  struct Pass {
    std::vector<Matrix> outputs;    // Of each layer, before its ReLU.
    std::vector<Matrix> gradients;  // Of each layer's weights.
    double loss = 0;
  };

  explicit Model(std::mt19937& random);

  // Runs forwards and backwards on places that it draws from `text`.
  Pass Run(std::string_view text, std::mt19937& random) const;

  // Takes a step against the pass's gradients, which it first clips.
  void Learn(const Pass& pass);

  Matrix& weights(size_t layer) { return weights_[layer]; }

 private:
  std::vector<Matrix> weights_;  // Each is [inputs, outputs].
};

}  // namespace demo
