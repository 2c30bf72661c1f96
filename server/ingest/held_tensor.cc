#include "server/ingest/held_tensor.h"

#include <utility>

#include "common/chunks.h"
#include "kernels/base/status.h"

namespace calibrant {

void HeldTensor::Append(std::string data) {
  if (data.empty()) return;
  if (!pieces_.empty() && std::ssize(pieces_.back()) + std::ssize(data) <= kChunkBytes) {
    pieces_.back() += data;
  } else if (std::ssize(data) <= kChunkBytes) {
    pieces_.push_back(std::move(data));
  } else {
    for (size_t i = 0; i < data.size(); i += kChunkBytes)
      pieces_.push_back(data.substr(i, kChunkBytes));
  }
}

absl::Status HeldTensor::Quantize(Backend& backend, DType dtype, ChannelLayout layout,
                                  std::span<const Grid> grids) {
  int64_t first = 0;
  for (std::string& piece : pieces_) {
    const Slice slice = {dtype, piece.data(), std::ssize(piece) / SizeOf(dtype), first, layout};
    RETURN_IF_ERROR(backend.FakeQuantize(slice, grids, piece.data()));
    first += slice.count;
  }
  return absl::OkStatus();
}

std::vector<std::byte> HeldTensor::Joined() const {
  size_t size = 0;
  for (const std::string& piece : pieces_) size += piece.size();
  std::vector<std::byte> joined;
  joined.reserve(size);
  for (const std::string& piece : pieces_) {
    const auto bytes = std::as_bytes(std::span(piece));
    joined.insert(joined.end(), bytes.begin(), bytes.end());
  }
  return joined;
}

}  // namespace calibrant
