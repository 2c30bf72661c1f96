#include "bench/plain_read.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/plain_read.cc"
#include <hwy/foreach_target.h>
// Only after foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace calibrant::HWY_NAMESPACE {

uint32_t ReadAll(const float* x, size_t count) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<float> d;
  const hn::RebindToUnsigned<decltype(d)> bits;
  const size_t lanes = hn::Lanes(d);
  auto any = hn::Zero(d);
  for (size_t i = 0; i < count; i += 4 * lanes) {
    const auto low = hn::Or(hn::LoadU(d, x + i), hn::LoadU(d, x + i + lanes));
    const auto high = hn::Or(hn::LoadU(d, x + i + 2 * lanes), hn::LoadU(d, x + i + 3 * lanes));
    any = hn::Or(any, hn::Or(low, high));
  }
  return hn::GetLane(hn::SumOfLanes(bits, hn::BitCast(bits, any)));
}

}  // namespace calibrant::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace calibrant {

HWY_EXPORT(ReadAll);

uint32_t PlainRead(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(ReadAll)(values.data(), values.size());
}

}  // namespace calibrant
#endif
