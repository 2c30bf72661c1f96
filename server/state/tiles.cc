#include "server/state/tiles.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "kernels/base/status.h"
#include "kernels/summary/encoding.h"

namespace calibrant {
namespace {

// In the exact form a value is at most 2^20, so int64 holds the products of under 2^23 rows.
constexpr int kFractionBits = 20;
constexpr int64_t kMaxExactCount = (int64_t{1} << (63 - 2 * kFractionBits)) - 1;

bool IsExact(const v1::Tile& tile) { return !tile.exponents().empty(); }

int64_t SideAt(int64_t index, int64_t channel_count) {
  return std::min(kTileSide, channel_count - index * kTileSide);
}

template <typename T>
std::vector<T> NumbersIn(const std::string& bytes) {
  std::vector<T> numbers(bytes.size() / sizeof(T));
  std::ranges::copy(bytes, reinterpret_cast<char*>(numbers.data()));
  return numbers;
}

template <typename T>
std::string BytesOfNumbers(const std::vector<T>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(T)};
}

template <typename T>
void AddNumbers(std::string& sums, const std::string& added) {
  std::vector<T> numbers = NumbersIn<T>(sums);
  std::ranges::transform(numbers, NumbersIn<T>(added), numbers.begin(), std::plus<T>());
  sums = BytesOfNumbers(numbers);
}

template <typename T>
bool AreWithin(const std::string& bytes, T least, T greatest) {
  return std::ranges::all_of(NumbersIn<T>(bytes), [&](T x) { return least <= x && x <= greatest; });
}

// `exponent_at` gives the power of two that the integer at an index stands for.
template <typename ExponentAt>
void RoundToFloats(std::string& bytes, const ExponentAt& exponent_at) {
  std::vector<float> floats;
  for (const int64_t sum : NumbersIn<int64_t>(bytes)) {
    const int exponent = exponent_at(static_cast<int>(floats.size()));
    floats.push_back(std::ldexp(static_cast<float>(sum), exponent));
  }
  bytes = BytesOfNumbers(floats);
}

void GiveUpExactness(v1::Tile& tile) {
  if (!IsExact(tile)) return;
  // Only the last row of tiles is short, and its one tile is square.
  const int rows = tile.row() == tile.column() ? tile.exponents_size() / 2 : int{kTileSide};
  const int columns = tile.exponents_size() - rows;
  const auto unit = [&](int channel) { return tile.exponents(channel) - kFractionBits; };
  RoundToFloats(*tile.mutable_products(),
                [&](int i) { return unit(i / columns) + unit(rows + i % columns); });
  RoundToFloats(*tile.mutable_magnitudes(), unit);
  tile.clear_exponents();
  tile.set_lost_exactness(true);
}

std::string TileLabel(const v1::Tile& tile) {
  return fmt::format("its tile ({}, {})", tile.row(), tile.column());
}

}  // namespace

int32_t NumberOf(const v1::Tile& tile) {
  return tile.column() * (tile.column() + 1) / 2 + tile.row();
}

absl::Status CheckTile(const v1::Tile& tile, int64_t channel_count) {
  if (channel_count > kMaxTiledChannels) {
    return ResourceExhausted("it has {} channels, and second moments may have {}", channel_count,
                             kMaxTiledChannels);
  }
  if (tile.row() < 0 || tile.row() > tile.column() || SideAt(tile.column(), channel_count) <= 0) {
    return InvalidArgument("{} is not on or above the diagonal of its {} channels", TileLabel(tile),
                           channel_count);
  }
  const int64_t rows = SideAt(tile.row(), channel_count);
  const int64_t columns = SideAt(tile.column(), channel_count);
  const int64_t each = IsExact(tile) ? sizeof(int64_t) : sizeof(float);
  if (std::ssize(tile.products()) != rows * columns * each ||
      std::ssize(tile.magnitudes()) != (tile.row() == tile.column() ? rows * each : 0) ||
      (IsExact(tile) && tile.exponents_size() != rows + columns)) {
    return InvalidArgument("{} is not of {} by {} channels, as its {} channels require",
                           TileLabel(tile), rows, columns, channel_count);
  }
  const int64_t max_count = IsExact(tile) ? kMaxExactCount : kMaxSummaryValues;
  if (tile.count() < 1 || tile.count() > max_count) {
    return InvalidArgument("{} has a count of {}, not 1 to {}", TileLabel(tile), tile.count(),
                           max_count);
  }
  if (std::ranges::all_of(tile.exponents(), [](int e) { return -126 <= e && e <= 128; }))
    return absl::OkStatus();
  return InvalidArgument("{} has an exponent outside -126 to 128", TileLabel(tile));
}

absl::Status CheckSums(const v1::Tile& tile) {
  if (IsExact(tile)) {
    const int64_t most = tile.count() << kFractionBits;
    if (AreWithin<int64_t>(tile.magnitudes(), 0, most) &&
        AreWithin(tile.products(), -(most << kFractionBits), most << kFractionBits)) {
      return absl::OkStatus();
    }
    return InvalidArgument("{} has a sum that its exponents and count rule out", TileLabel(tile));
  }
  constexpr float kMost = std::numeric_limits<float>::max();
  if (AreWithin(tile.magnitudes(), 0.0F, kMost) && AreWithin(tile.products(), -kMost, kMost))
    return absl::OkStatus();
  return InvalidArgument("{} has a sum that is not finite, or a negative sum of magnitudes",
                         TileLabel(tile));
}

void AddTile(v1::Tile& sum, v1::Tile added) {
  sum.set_count(std::min(sum.count() + added.count(), kMaxSummaryValues));
  if (sum.count() > kMaxExactCount || !std::ranges::equal(sum.exponents(), added.exponents())) {
    GiveUpExactness(sum);
    GiveUpExactness(added);
  }
  // Two's complement adds alike without a sign, where no damaged tile can make it overflow.
  const auto add = IsExact(sum) ? AddNumbers<uint64_t> : AddNumbers<float>;
  add(*sum.mutable_products(), added.products());
  add(*sum.mutable_magnitudes(), added.magnitudes());
  sum.set_lost_exactness(sum.lost_exactness() || added.lost_exactness());
}

std::string EncodeTile(const v1::Tile& tile) { return WithChecksum(tile.SerializeAsString()); }

absl::StatusOr<v1::Tile> DecodeTile(std::string_view block, int32_t number, int64_t channel_count) {
  v1::Tile tile;
  const std::optional<std::string_view> bytes = WithoutChecksum(block);
  if (bytes && tile.ParseFromArray(bytes->data(), static_cast<int>(bytes->size())) &&
      CheckTile(tile, channel_count).ok() && NumberOf(tile) == number) {
    return tile;
  }
  return DataLoss("its stored second moments are damaged");
}

}  // namespace calibrant
