// Highway includes this file once for each instruction set.
#include "kernels/cpu/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd.cc"
#include <hwy/foreach_target.h>
// Only after foreach_target.h.
#include <hwy/highway.h>

#include "kernels/cpu/block_scales-inl.h"
#include "kernels/cpu/block_values-inl.h"
#include "kernels/cpu/convert-inl.h"
#include "kernels/cpu/quantize-inl.h"
#include "kernels/cpu/summarize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace calibrant::HWY_NAMESPACE {

Simd Loops() {
  return {.name = hwy::TargetName(HWY_TARGET),
          .widen = WidenArray,
          .narrow = NarrowArray,
          .scan = Scan,
          .scan_columns = ScanColumns,
          .sum_runs = SumRuns,
          .count = CountBins<1>,
          .uncount = CountBins<-1>,
          .sift = Sift,
          .quantize = Quantize,
          .quantize_columns = QuantizeColumns,
          .backpropagate = BackpropagateArray,
          .raise_peaks = RaisePeaks,
          .scale_blocks = ScaleBlocks,
          .add_block_errors = AddBlockErrors,
          .quantize_blocks = QuantizeBlockRuns};
}

}  // namespace calibrant::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace calibrant {

HWY_EXPORT(Loops);

Simd Simd::Best() { return HWY_DYNAMIC_DISPATCH(Loops)(); }

}  // namespace calibrant
#endif
