#include "examples/demo/model.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

namespace demo {
namespace {

constexpr size_t kAlphabet = 128;
constexpr size_t kContext = 4;
constexpr size_t kWidth = 128;
constexpr size_t kBatch = 64;
constexpr float kLearningRate = 0.15F;

Matrix Product(const Matrix& a, const Matrix& b) {
  Matrix product(a.rows, b.columns);
  for (size_t i = 0; i < a.rows; ++i) {
    for (size_t k = 0; k < a.columns; ++k) {
      const float factor = a[i][k];
      for (size_t j = 0; factor != 0 && j < b.columns; ++j) product[i][j] += factor * b[k][j];
    }
  }
  return product;
}

Matrix Transposed(const Matrix& a) {
  Matrix transposed(a.columns, a.rows);
  for (size_t i = 0; i < a.rows; ++i) {
    for (size_t j = 0; j < a.columns; ++j) transposed[j][i] = a[i][j];
  }
  return transposed;
}

// `a`, with zeros where `gate` is not positive. Gating a matrix by itself is a ReLU.
Matrix Gated(Matrix a, const Matrix& gate) {
  std::ranges::transform(a.values, gate.values, a.values.begin(),
                         [](float x, float open) { return open > 0 ? x : 0; });
  return a;
}

// Turns one row of logits into their gradient, and returns its cross entropy.
double Differentiate(std::span<float> logits, size_t target) {
  const float top = std::ranges::max(logits);
  const double margin = top - logits[target];
  for (float& x : logits) x = std::exp(x - top);
  const float total = std::reduce(logits.begin(), logits.end());
  for (float& x : logits) x /= total * kBatch;
  logits[target] -= 1.0F / kBatch;
  return std::log(total) + margin;
}

}  // namespace

Model::Model(std::mt19937& random) {
  for (size_t layer = 0; layer < kLayers.size(); ++layer) {
    Matrix& weights = weights_.emplace_back(layer == 0 ? kContext * kAlphabet : kWidth,
                                            layer + 1 == kLayers.size() ? kAlphabet : kWidth);
    std::normal_distribution<float> draw(0,
                                         std::sqrt(layer == 0 ? 1.0F / kContext : 2.0F / kWidth));
    std::ranges::generate(weights.values, [&] { return draw(random); });
  }
}

Model::Pass Model::Run(std::string_view text, std::mt19937& random) const {
  const auto letter = [&](size_t place) {
    return static_cast<unsigned char>(text[place]) % kAlphabet;
  };
  std::vector inputs = {Matrix(kBatch, kContext * kAlphabet)};
  std::array<size_t, kBatch> targets = {};
  for (size_t row = 0; row < kBatch; ++row) {
    const size_t start = random() % (text.size() - kContext);
    for (size_t i = 0; i < kContext; ++i) inputs[0][row][i * kAlphabet + letter(start + i)] = 1;
    targets[row] = letter(start + kContext);
  }

  Pass pass = {.gradients = weights_};
  for (const Matrix& weights : weights_) {
    const Matrix& output = pass.outputs.emplace_back(Product(inputs.back(), weights));
    inputs.push_back(Gated(output, output));
  }
  Matrix upstream = pass.outputs.back();
  for (size_t row = 0; row < kBatch; ++row)
    pass.loss += Differentiate({upstream[row], kAlphabet}, targets[row]) / kBatch;
  for (size_t layer = weights_.size(); layer-- > 0;) {
    pass.gradients[layer] = Product(Transposed(inputs[layer]), upstream);
    if (layer > 0) upstream = Gated(Product(upstream, Transposed(weights_[layer])), inputs[layer]);
  }
  return pass;
}

void Model::Learn(const Pass& pass) {
  for (size_t layer = 0; layer < weights_.size(); ++layer) {
    const std::vector<float>& gradient = pass.gradients[layer].values;
    const float norm =
        std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0F));
    const float rate = kLearningRate / std::max(norm, 1.0F);
    for (size_t i = 0; i < gradient.size(); ++i) weights_[layer].values[i] -= rate * gradient[i];
  }
}

}  // namespace demo
