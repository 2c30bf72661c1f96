#include "kernels/cpu/cpu_backend.h"

#include <algorithm>
#include <random>

#include "kernels/cpu/reference_backend.h"
#include "kernels/ranges/conventions.h"
#include "tests/support/status_matchers.h"

namespace calibrant {
namespace {

TEST(CpuBackendTest, OutputsThatBypassTheCacheAreTheReferences) {
  constexpr int64_t kCount = (4 << 20) + 13;
  std::minstd_rand random(1);
  std::vector<float> values(kCount);
  for (float& x : values) x = static_cast<float>(random()) * 0x1p-27F - 8;
  std::vector<float> got(kCount + 16);
  std::vector<float> want(kCount);
  int64_t misalignment = 0;
  for (const ChannelLayout layout : {ChannelLayout{}, {3, 1500}, {1031, 1}, {3, 7}, {5000, 1}}) {
    std::vector<Grid> grids(layout.channels);
    for (size_t i = 0; i < grids.size(); ++i)
      grids[i] = QuantizerOf({}, {-3, 1 + static_cast<float>(i % 11)}).grid;
    const Slice slice = {DType::kFloat32, values.data(), kCount, /*first=*/77, layout};
    float* out = &got[misalignment += 3];
    ASSERT_OK(NewCpuBackend({.max_threads = 1})->FakeQuantize(slice, grids, out));
    ASSERT_OK(NewReferenceBackend()->FakeQuantize(slice, grids, want.data()));
    EXPECT_TRUE(std::equal(want.begin(), want.end(), out)) << layout.channels << " channels";
  }
}

}  // namespace
}  // namespace calibrant
