#include "kernels/scalar/convert.h"

#include <cfloat>
#include <cmath>

#include "kernels/scalar/bin.h"
#include "tests/support/summaries.h"

namespace calibrant {
namespace {

// IEEE 754's formula, for 16 bits with `fraction_bits` of fraction.
double Decode(int bits, int fraction_bits) {
  const int top = (1 << (15 - fraction_bits)) - 1;
  const int exponent = (bits & 0x7FFF) >> fraction_bits;
  const double fraction = std::ldexp(bits & ((1 << fraction_bits) - 1), -fraction_bits);
  double magnitude =
      std::ldexp(exponent == 0 ? fraction : 1 + fraction, std::max(exponent, 1) - top / 2);
  if (exponent == top) magnitude = fraction == 0 ? kInf : kNan;
  return bits >= 0x8000 ? -magnitude : magnitude;
}

template <typename T>
class HalfTest : public testing::Test {
 protected:
  static constexpr int kFractionBits = std::is_same_v<T, Float16> ? 10 : 7;
  static constexpr int kGreatest = std::is_same_v<T, Float16> ? 0x7BFF : 0x7F7F;
};
using HalfTypes = testing::Types<Float16, BFloat16>;
TYPED_TEST_SUITE(HalfTest, HalfTypes);

TYPED_TEST(HalfTest, WidensEveryPatternExactlyAndNarrowsItBack) {
  for (int bits = 0; bits < 1 << 16; ++bits) {
    const float wide = Widen(TypeParam{static_cast<uint16_t>(bits)});
    const double want = Decode(bits, this->kFractionBits);
    if (std::isnan(want)) {
      ASSERT_TRUE(std::isnan(wide) && std::isnan(Widen(Narrow<TypeParam>(wide)))) << bits;
    } else {
      ASSERT_EQ(wide, want) << bits;
      ASSERT_EQ(Narrow<TypeParam>(wide).bits, bits);
    }
  }
}

TYPED_TEST(HalfTest, NarrowsToNearestWithTiesToEven) {
  for (int bits = 0; bits < this->kGreatest; ++bits) {
    const auto tie = static_cast<float>(
        (Decode(bits, this->kFractionBits) + Decode(bits + 1, this->kFractionBits)) / 2);
    ASSERT_EQ(Narrow<TypeParam>(std::nextafter(tie, 0.0F)).bits, bits);
    ASSERT_EQ(Narrow<TypeParam>(tie).bits, bits + bits % 2);
    ASSERT_EQ(Narrow<TypeParam>(-std::nextafter(tie, kInf)).bits, 0x8000 + bits + 1);
  }
}

TYPED_TEST(HalfTest, FiniteValuesSaturate) {
  EXPECT_EQ(Narrow<TypeParam>(FLT_MAX).bits, this->kGreatest);
  EXPECT_EQ(Narrow<TypeParam>(-FLT_MAX).bits, 0x8000 + this->kGreatest);
}

TEST(BinTest, IsTheNearestFiniteBFloat16) {
  for (int bin = 0; bin < kMaxBin; ++bin) {
    const auto tie = static_cast<float>((Decode(bin, 7) + Decode(bin + 1, 7)) / 2);
    ASSERT_EQ(BinValue(-bin), -Decode(bin, 7));
    ASSERT_EQ(BinOf(std::nextafter(tie, 0.0F)), bin);
    ASSERT_EQ(BinOf(-tie), -(bin + bin % 2));
    ASSERT_EQ(BinOf(std::nextafter(tie, kInf)), bin + 1);
  }
  EXPECT_EQ(BinOf(-0.0F), 0);
  EXPECT_EQ(BinOf(FLT_MAX), kMaxBin);
  EXPECT_EQ(BinOf(-FLT_MAX), -kMaxBin);
}

}  // namespace
}  // namespace calibrant
