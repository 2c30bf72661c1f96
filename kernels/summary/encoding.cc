#include "kernels/summary/encoding.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kSummaryMagic = "CLBS";
constexpr std::string_view kDigestMagic = "CLBD";
constexpr char kVersion = 1;
constexpr size_t kHeaderBytes = 5;
constexpr size_t kChecksumBytes = 8;

uint64_t Checksum(std::string_view bytes) { return XXH64(bytes.data(), bytes.size(), 0); }

// Writes integers as varints, and floating-point numbers as their bytes.
class Writer {
 public:
  explicit Writer(std::string_view magic) : bytes_(magic) { bytes_ += kVersion; }

  template <typename... Ts>
  void operator()(Ts... values) {
    (Put(values), ...);
  }

  std::string Finish() && {
    PutBytes(Checksum(bytes_));
    return std::move(bytes_);
  }

 private:
  void Put(int64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
  }
  void Put(float value) { PutBytes(value); }
  void Put(double value) { PutBytes(value); }

  template <typename T>
  void PutBytes(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }

  std::string bytes_;
};

// After the first fault every read gives zero, so callers check once.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : bytes_(bytes) {}

  template <typename... Ts>
  void operator()(Ts&... values) {
    ((values = Get<Ts>()), ...);
  }

  template <typename T>
  T Get() {
    T value = 0;
    if constexpr (std::is_integral_v<T>) {
      for (int shift = 0; Require(!bytes_.empty() && shift < 63); shift += 7) {
        const auto byte = static_cast<uint8_t>(bytes_.front());
        bytes_.remove_prefix(1);
        value |= T{byte & 0x7F} << shift;
        if (byte < 0x80) break;
      }
    } else if (Require(bytes_.size() >= sizeof(T))) {
      std::memcpy(&value, bytes_.data(), sizeof(T));
      bytes_.remove_prefix(sizeof(T));
      Require(std::isfinite(value));
    }
    return ok_ ? value : 0;
  }

  // The length of a list, which the bytes left must be able to hold.
  int64_t GetLength() {
    const auto length = Get<int64_t>();
    return Require(length <= std::ssize(bytes_)) ? length : 0;
  }

  bool Require(bool condition) { return ok_ = ok_ && condition; }
  bool Finished() const { return ok_ && bytes_.empty(); }

 private:
  std::string_view bytes_;
  bool ok_ = true;
};

// The field order, for a Writer and a Reader alike.
template <typename Archive, typename M>
void Fields(Archive& archive, M& m) {
  archive(m.count, m.nan_count, m.inf_count, m.excluded_count);
  if (m.count == 0) return;
  if constexpr (std::is_same_v<std::remove_const_t<M>, Moments>) {
    archive(m.min, m.max, m.mean, m.m2);
  } else {
    archive(m.weight, m.step_weight, m.min, m.max, m.mean, m.variance);
  }
}

// Each non-empty bin is its count. A zero count is followed by a number of
// empty bins to skip, and a skip of zero ends the histogram.
template <typename Count>
void PutHistogram(Writer& writer, const BasicHistogram<Count>& histogram) {
  int next = -kMaxBin;
  histogram.ForEachBin([&](int bin, Count count) {
    if (bin != next) writer(Count{0}, int64_t{bin - next});
    writer(count);
    next = bin + 1;
  });
  writer(Count{0}, int64_t{0});
}

template <typename Count>
void GetHistogram(Reader& reader, BasicHistogram<Count>& histogram) {
  for (int64_t bin = -kMaxBin;;) {
    if (const auto count = reader.Get<Count>(); count != 0) {
      if (!reader.Require(count > 0 && bin <= kMaxBin)) return;
      histogram.Add(static_cast<int>(bin++), count);
    } else {
      const auto skip = reader.Get<int64_t>();
      if (skip == 0 || !reader.Require(skip <= kMaxBin - bin)) return;
      bin += skip;
    }
  }
}

template <typename T>
std::string EncodeAs(std::string_view magic, const T& value) {
  Writer writer(magic);
  if constexpr (std::is_same_v<T, Digest>) Fields(writer, value.total);
  writer(int64_t{std::ssize(value.channels)}, int64_t{std::ssize(value.histograms)});
  for (const auto& channel : value.channels) Fields(writer, channel);
  for (const auto& histogram : value.histograms) PutHistogram(writer, histogram);
  return std::move(writer).Finish();
}

template <typename T>
absl::StatusOr<T> DecodeAs(std::string_view magic, std::string_view bytes, int64_t max_bytes) {
  if (bytes.size() < kHeaderBytes + kChecksumBytes || !bytes.starts_with(magic)) {
    return DataLoss("not an encoded summary");
  }
  const std::string_view body = bytes.substr(0, bytes.size() - kChecksumBytes);
  uint64_t checksum = 0;
  std::memcpy(&checksum, bytes.data() + body.size(), kChecksumBytes);
  if (checksum != Checksum(body)) return DataLoss("the summary's checksum does not match");
  if (const auto version = static_cast<uint8_t>(bytes[magic.size()]); version != kVersion) {
    return Unimplemented("the summary has format version {}; this program reads version {}",
                         version, int{kVersion});
  }

  Reader reader(body.substr(kHeaderBytes));
  T value;
  if constexpr (std::is_same_v<T, Digest>) Fields(reader, value.total);
  const int64_t channels = reader.GetLength();
  const int64_t histograms = reader.GetLength();
  reader.Require(histograms <= 1 || histograms == channels);
  const auto too_large = [&] {
    return ResourceExhausted("the summary takes over {} bytes", max_bytes);
  };
  int64_t room = max_bytes - channels * int64_t{sizeof(value.channels[0])};
  if (room < 0) return too_large();
  value.channels.resize(channels);
  for (auto& channel : value.channels) {
    Fields(reader, channel);
    reader.Require(channel.count == 0 || channel.min <= channel.max);
  }
  for (int64_t i = 0; i < histograms; ++i) {
    GetHistogram(reader, value.histograms.emplace_back());
    room -= value.histograms.back().Bytes();
    if (room < 0) return too_large();
  }
  if (!reader.Finished()) return DataLoss("the summary is malformed");
  return value;
}

}  // namespace

std::string Encode(const Summary& summary) { return EncodeAs(kSummaryMagic, summary); }
std::string Encode(const Digest& digest) { return EncodeAs(kDigestMagic, digest); }

absl::StatusOr<Summary> DecodeSummary(std::string_view bytes, int64_t max_bytes) {
  return DecodeAs<Summary>(kSummaryMagic, bytes, max_bytes);
}

absl::StatusOr<Digest> DecodeDigest(std::string_view bytes) {
  return DecodeAs<Digest>(kDigestMagic, bytes, std::numeric_limits<int64_t>::max());
}

}  // namespace calibrant
