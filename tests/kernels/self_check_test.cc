#include "kernels/self_check.h"

#include "tests/kernels/backend_suite.h"
#include "tests/support/faulty_backend.h"
#include "tests/support/status_matchers.h"

namespace calibrant {
namespace {

TEST_P(BackendTest, PassesTheStartUpCheck) { EXPECT_OK(CheckAgainstReference(*backend_)); }

TEST(SelfCheckTest, NamesWhatIsWrong) {
  using enum FaultyBackend::Fault;
  for (const auto& [fault, text] :
       {std::pair(kError, "fell over"), std::pair(kMean, "moments"),
        std::pair(kHistogram, "histogram"), std::pair(kOutput, "quantized values"),
        std::pair(kGradient, "gradients"), std::pair(kBlocks, "blocks")}) {
    FaultyBackend backend(fault);
    EXPECT_TRUE(FailsWith(CheckAgainstReference(backend), kInternal, text));
  }
}

}  // namespace
}  // namespace calibrant
