#include "common/files/fp8.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/base/status.h"
#include "kernels/scalar/convert.h"

namespace calibrant {

struct Fp8Type {
  enum class Specials {
    kIeee,        // The highest exponent holds infinity and NaN.
    kAllOnes,     // Only a magnitude of all ones is NaN.
    kMinusZero,   // What would be -0 is NaN.
    kPowersOfTwo  // There is no sign, no fraction and no zero. All ones is NaN.
  };

  float ValueOf(int code) const {
    using enum Specials;
    if (specials == kPowersOfTwo) return code == 0xFF ? NAN : std::ldexp(1.0F, code - bias);
    const float sign = code >= 0x80 ? -1 : 1;
    const int exponent = (code & 0x7F) >> fraction_bits;
    const int fraction = code % (1 << fraction_bits);
    if (specials == kIeee && exponent == 0x7F >> fraction_bits)
      return fraction == 0 ? sign * INFINITY : NAN;
    if (specials == kMinusZero ? code == 0x80 : (code & 0x7F) == 0x7F) return NAN;
    const int significand = fraction + (exponent > 0 ? 1 << fraction_bits : 0);
    return sign * std::ldexp(static_cast<float>(significand),
                             std::max(exponent, 1) - bias - fraction_bits);
  }

  std::string_view name;
  int fraction_bits;
  int bias;
  Specials specials;
};

const Fp8Type* FindFp8Type(std::string_view name) {
  using enum Fp8Type::Specials;
  static constexpr Fp8Type kTypes[] = {{"F8_E4M3", 3, 7, kAllOnes},
                                       {"F8_E5M2", 2, 15, kIeee},
                                       {"F8_E4M3FNUZ", 3, 8, kMinusZero},
                                       {"F8_E5M2FNUZ", 2, 16, kMinusZero},
                                       {"F8_E8M0", 0, 127, kPowersOfTwo}};
  const Fp8Type* found = std::ranges::find(kTypes, name, &Fp8Type::name);
  return found == std::end(kTypes) ? nullptr : found;
}

TensorSource WidenedToBFloat16(const Fp8Type& type, Shape shape, const Bytes& codes) {
  std::array<BFloat16, 256> values = {};
  for (int code = 0; code < 256; ++code) values[code] = Narrow<BFloat16>(type.ValueOf(code));
  return {DType::kBFloat16, std::move(shape),
          [values, read = codes.read](int64_t offset, std::span<std::byte> out) {
            // The codes go into the second half, where no value overtakes them.
            const std::span<std::byte> in = out.last(out.size() / 2);
            RETURN_IF_ERROR(read(offset / 2, in));
            for (size_t i = 0; i < in.size(); ++i)
              std::memcpy(&out[2 * i], &values[static_cast<uint8_t>(in[i])], sizeof(BFloat16));
            return absl::OkStatus();
          }};
}

}  // namespace calibrant
