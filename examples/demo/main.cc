// What scripts/demo runs. Four workers train one model on the text from standard input, and each
// streams its layers' outputs to the server on a connection of its own. At one step, a bit flips in
// one worker's copy of one weight.
#include <algorithm>
#include <iostream>
#include <iterator>
#include <string>

#include "client/cpp/client.h"
#include "examples/demo/model.h"
#include "kernels/base/status.h"

namespace demo {
namespace {

using calibrant::Client;

constexpr std::string_view kScope = "demo";
constexpr int kWorkers = 4;
constexpr int kSteps = 120;

constexpr int kFaultyStep = 90;
constexpr int kFaultyRank = 2;
constexpr size_t kFaultyLayer = 2;

// The formats whose error is measured on every batch.
std::vector<calibrant::Recipe> Trials() {
  using enum calibrant::Format;
  constexpr auto kMinMax = calibrant::Method::kMinMax;
  return {{.method = kMinMax},    {.format = kFp8E4M3},
          {.format = kMxFp8E4M3}, {.method = kMinMax, .bits = 4},
          {.format = kMxFp4},     {.format = kNvfp4}};
}

absl::StatusOr<Client> Join(int rank) {
  const std::string number = std::to_string(rank);
  ASSIGN_OR_RETURN(
      const Client client,
      Client::Connect({.labels = {{"job", "demo"}, {"host", "node-" + number}, {"rank", number}}}));
  for (int64_t order = 0; const std::string_view layer : Model::kLayers) {
    const calibrant::Description about = {.role = calibrant::Role::kOutput,
                                          .module = std::string(layer),
                                          .order = order++,
                                          .training = true};
    RETURN_IF_ERROR(
        client.Scope(kScope).Declare(layer, {.axis = -1,
                                             .recipe = {{.method = calibrant::Method::kMse}},
                                             .description = about,
                                             .trials = Trials()}));
  }
  return client.Scope(kScope);
}

// The layer's largest weight becomes 256 times as large, as if a bit had flipped in its exponent.
Model WithFlippedBit(Model model) {
  *std::ranges::max_element(model.weights(kFaultyLayer).values) *= 256;
  return model;
}

absl::Status Train(std::string_view text) {
  std::vector<Client> workers;
  for (int rank = 0; rank < kWorkers; ++rank) {
    ASSIGN_OR_RETURN(Client worker, Join(rank));
    workers.push_back(std::move(worker));
  }
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): each run is the same.
  Model model(random);
  for (int step = 0; step < kSteps; ++step) {
    if (step == kFaultyStep) {
      for (const Client& worker : workers) RETURN_IF_ERROR(worker.Flush());
      RETURN_IF_ERROR(workers[0].CreateSnapshot("healthy").status());
    }
    double loss = 0;
    for (int rank = 0; rank < kWorkers; ++rank) {
      const bool is_faulty = step == kFaultyStep && rank == kFaultyRank;
      const Model::Pass pass = (is_faulty ? WithFlippedBit(model) : model).Run(text, random);
      for (size_t layer = 0; layer < Model::kLayers.size(); ++layer) {
        const Matrix& output = pass.outputs[layer];
        const auto view = calibrant::TensorView::Of(
            output.values.data(),
            {static_cast<int64_t>(output.rows), static_cast<int64_t>(output.columns)});
        RETURN_IF_ERROR(workers[rank].Observe(Model::kLayers[layer], view, {.step = step}));
      }
      model.Learn(pass);
      loss += pass.loss / kWorkers;
    }
    if (step % 20 == 0 || step + 1 == kSteps) fmt::print("  step {:3}  loss {:.2f}\n", step, loss);
  }
  for (const Client& worker : workers) RETURN_IF_ERROR(worker.Flush());
  return absl::OkStatus();
}

}  // namespace
}  // namespace demo

int main() {
  const std::string text(std::istreambuf_iterator<char>(std::cin), {});
  const absl::Status status =
      text.size() < 100 ? absl::InvalidArgumentError("give it some text on standard input")
                        : demo::Train(text);
  if (!status.ok()) std::cerr << "calibrant-demo: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
