#include "server/ingest/sent_summary.h"

#include "kernels/summary/encoding.h"
#include "tests/server/core_fixture.h"
#include "tests/support/summaries.h"

namespace calibrant {
namespace {

class SentSummaryTest : public CoreTest {
 protected:
  // The refusal of a batch with these fields, whose summary has those fields and bytes.
  std::string RefusalOf(const std::string& fields, const std::string& summary_fields,
                        const std::string& bytes) {
    v1::Tensor encoded = TensorHead(DType::kUint8, {std::ssize(bytes)});
    encoded.set_data(bytes);
    const v1::StreamResponse replies =
        Exchange(fmt::format("batches {{ name: 'x' {} summary {{ {} encoded {{ {} }} }} }}", fields,
                             summary_fields, encoded.DebugString()));
    return replies.refusals().empty() ? "" : replies.refusals(0).message();
  }
};

TEST_F(SentSummaryTest, RefusesWhatNoSuchTensorCouldHaveGiven) {
  const std::string two = Encode(SummaryOf({1, 2}));
  Summary false_summary = SummaryOf({1, 2});
  false_summary.channels[0].max = 1;
  const std::string by_channel = "shape: 3 settings { axis: 0 }";
  const std::string limited = "settings { valid_range { min: 0 max: 1 } }";
  const std::tuple<std::string, std::string, std::string, std::string> cases[] = {
      {"", "shape: 2", two.substr(1), "not an encoded summary"},
      {"", "shape: 2", Encode(false_summary), "contradicts itself"},
      {"", "shape: 1", two, "more values than shape [1]"},
      {"", "shape: -2", two, "negative size"},
      {"axis: 0", by_channel, two, "has 1 channels, and the tensor has 3"},
      {"", "shape: 2", Encode(SummaryOf({1, 2}, {}, HistogramMode::kNone)), "0 histograms"},
      {limited, "shape: 2 " + limited, two, "outside valid_range"},
      {"", "shape: 2 " + limited, two, "declared anew"},
      {"axis: 0", "shape: 2", two, "declared anew"},
      {"settings { axis: 1 }", "shape: [3, 3] settings { axis: 0 }", two, "declared anew"},
      {"", "shape: 2 settings { histogram: HISTOGRAM_MODE_NONE }", two, "declared anew"},
      {"quantize {}", "shape: 2", two, "needs its values"},
      {"tensor { values: 1 }", "shape: 2", two, "can have no tensor"},
      {"lengths: 1", "shape: 2", two, "can have no tensor"},
  };
  for (const auto& [fields, summary_fields, bytes, cause] : cases)
    EXPECT_THAT(RefusalOf(fields, summary_fields, bytes), testing::HasSubstr(cause));
  EXPECT_TRUE(absl::IsNotFound(core_->Get("x").status()));
  EXPECT_EQ(RefusalOf("", "shape: 2", two), "");
  EXPECT_EQ(Must(core_->Get("x")).count, 2);
}

}  // namespace
}  // namespace calibrant
