// Numbers as bytes, and back: integers as varints, and floating-point numbers as they are.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

namespace calibrant {

static_assert(std::endian::native == std::endian::little);

class ByteWriter {
 public:
  template <typename... Ts>
  void operator()(Ts... values) {
    (Put(values), ...);
  }

  std::string& bytes() { return bytes_; }

 private:
  void Put(int64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
  }
  void Put(float value) { bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value)); }
  void Put(double value) { bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value)); }

  std::string bytes_;
};

// After the first fault every read gives zero, so callers check once.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : bytes_(bytes) {}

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

  // A length, and so many bytes.
  std::string_view GetBytes() {
    const int64_t length = GetLength();
    const std::string_view bytes = bytes_.substr(0, length);
    bytes_.remove_prefix(length);
    return bytes;
  }

  bool Require(bool condition) { return ok_ = ok_ && condition; }
  bool HasMore() const { return ok_ && !bytes_.empty(); }
  bool Finished() const { return ok_ && bytes_.empty(); }

 private:
  std::string_view bytes_;
  bool ok_ = true;
};

}  // namespace calibrant
