#include "server/ingest/held_tensor.h"

#include <cstring>
#include <utility>

#include "common/chunks.h"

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

absl::Status HeldTensor::Quantize(BatchPass& pass, DType dtype, ChannelLayout layout,
                                  std::span<const Grid> grids) {
  std::vector<Slice> parts;
  for (std::string& piece : pieces_) {
    const int64_t first = parts.empty() ? 0 : parts.back().first + parts.back().count;
    parts.push_back({dtype, piece.data(), std::ssize(piece) / SizeOf(dtype), first, layout});
  }
  return pass.FakeQuantize(parts, grids);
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

void HeldTensor::Overwrite(std::span<const std::byte> joined) {
  for (std::string& piece : pieces_) {
    std::memcpy(piece.data(), joined.data(), piece.size());
    joined = joined.subspan(piece.size());
  }
}

}  // namespace calibrant
