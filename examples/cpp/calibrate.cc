// Calibrates on four batches, and then quantizes a value by the range found.
#include <calibrant/client.h>

#include <iostream>
#include <numeric>
#include <vector>

namespace {

absl::Status Calibrate() {
  const absl::StatusOr<calibrant::Client> client = calibrant::Client::Connect();
  if (!client.ok()) return client.status();
  const calibrant::Client scope = client->Scope("example");

  std::vector<float> batch(64);
  for (int step = 0; step < 4; ++step) {
    std::iota(batch.begin(), batch.end(), 64 * step);
    const auto tensor = calibrant::TensorView::Of(batch.data(), {8, 8});
    if (absl::Status status = scope.Observe("ramp", tensor); !status.ok()) return status;
  }

  const std::vector<float> x = {2.4F};
  const calibrant::Recipe minmax = {.method = calibrant::Method::kMinMax};
  const auto quantized =
      scope.Quantize("ramp", calibrant::TensorView::Of(x), {.recipe = minmax, .update = false});
  if (!quantized.ok()) return quantized.status();
  const calibrant::Stats& stats = quantized->stats;
  std::cout << stats.name << ": " << stats.count << " values, range [" << stats.range->min[0]
            << ", " << stats.range->max[0] << "], " << x[0] << " becomes "
            << quantized->values.values<float>()[0] << "\n";
  return client->Close();
}

}  // namespace

int main() {
  const absl::Status status = Calibrate();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
