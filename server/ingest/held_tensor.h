// A tensor in memory as the pieces that it arrives and leaves in.
#pragma once

#include <string>
#include <vector>

#include "kernels/backend.h"

namespace calibrant {

// Chunks of the usual size are moved in, quantized in place and moved out
// again, without a copy.
class HeldTensor {
 public:
  // `data` must hold whole elements.
  void Append(std::string data);

  absl::Status Quantize(BatchPass& pass, DType dtype, ChannelLayout layout,
                        std::span<const Grid> grids);

  std::vector<std::byte> Joined() const;

  // Replaces the values with the start of `joined`, and keeps their size.
  void Overwrite(std::span<const std::byte> joined);

  // No piece is empty, or larger than kChunkBytes.
  std::vector<std::string>& pieces() { return pieces_; }

 private:
  std::vector<std::string> pieces_;
};

}  // namespace calibrant
