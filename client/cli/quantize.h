// Quantizes files: writes the output as it arrives, and measures its error.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "client/cli/inputs.h"

namespace calibrant::cli {

// Over the finite inputs.
struct QuantizationError {
  int64_t count = 0;
  double signal = 0;  // The sum of squared inputs.
  double noise = 0;   // The sum of squared errors.
  double max_error = 0;

  void Add(std::span<const float> inputs, std::span<const float> outputs);

  // Infinite without error, and NaN without signal either.
  double sqnr_db() const;
  double rms_error() const;
};

struct QuantizeResult {
  Stats stats;
  QuantizationError error;
};

// The output file, if one was asked for, appears whole or not at all.
absl::StatusOr<std::vector<QuantizeResult>> QuantizeInputs(const Client& client,
                                                           const Arguments& arguments,
                                                           const std::vector<Input>& inputs,
                                                           Progress& progress);

}  // namespace calibrant::cli
