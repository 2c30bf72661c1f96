#include "server/ingest/incoming_merge.h"

#include <thread>

#include "kernels/summary/encoding.h"
#include "tests/server/core_fixture.h"

namespace calibrant {
namespace {

class MergeTest : public CoreTest {
 protected:
  Summary SummaryOf(const std::vector<float>& values) {
    Summary summary = Summary::Empty(1, HistogramMode::kTensor);
    EXPECT_OK(
        backend_->Summarize({DType::kFloat32, values.data(), std::ssize(values)}, {}, summary));
    return summary;
  }

  // The request in `text`, with `data` in each summary.
  absl::StatusOr<MergeOutcome> Merge(const std::string& text, const std::string& data) {
    v1::MergeRequest request;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &request)) << text;
    for (v1::NamedSummary& named : *request.mutable_summaries()) named.set_data(data);
    IncomingMerge merge(/*max_bytes=*/20'000);
    RETURN_IF_ERROR(merge.Add(request));
    ASSIGN_OR_RETURN(MergePlan plan, std::move(merge).Finish());
    return core_->Merge(std::move(plan));
  }

  absl::StatusOr<MergeOutcome> Merge(const std::string& text) {
    return Merge(text + " scope: 'net' summaries { name: 'x' }", Encode(SummaryOf({1, 2})));
  }
};

TEST_F(MergeTest, AKeyCountsOnceAmongThreadsAndAcrossRestarts) {
  std::atomic<int> merged = 0;
  {
    const MergePlan plan = {{"net/", "k"}, std::nullopt, {{"net/x", {}, SummaryOf({1, 2})}}};
    std::vector<std::jthread> threads(8);
    for (auto& thread : threads)
      thread = std::jthread([&] { merged += Must(core_->Merge(plan)).merged ? 1 : 0; });
  }
  EXPECT_EQ(merged, 1);
  Restart();
  EXPECT_FALSE(Must(Merge("key: 'k'")).merged);
  EXPECT_EQ(Get("net/x").count, 2);

  ASSERT_OK(core_->Delete("net/x", false));
  EXPECT_FALSE(Must(Merge("key: 'k'")).merged);
  ASSERT_OK(core_->Delete("net", true));
  EXPECT_TRUE(Must(Merge("key: 'k'")).merged);
}

TEST_F(MergeTest, ARetryCountsOnceWhetherOrNotTheCommitWentThrough) {
  for (std::atomic<int>* fault : {&faults_.lost, &faults_.doubtful}) {
    const std::string ids =
        fault == &faults_.lost ? "key: 'a' request_id: '1'" : "key: 'b' request_id: '2'";
    *fault = 1;
    EXPECT_EQ(Merge(ids).status().code(), kUnavailable);
    EXPECT_TRUE(Must(Merge(ids)).merged);
  }
  EXPECT_EQ(Get("net/x").count, 4);
}

TEST_F(MergeTest, RequestIdsExpireAndKeysDoNot) {
  ASSERT_OK(Merge("request_id: '1'"));
  ASSERT_OK(Merge("key: 'k'"));
  now_ = now_.load() + std::chrono::hours(2);
  core_->ForgetExpiredClients();
  EXPECT_FALSE(Must(Merge("key: 'k'")).merged);
  ASSERT_OK(Merge("request_id: '1'"));
  EXPECT_EQ(Get("net/x").count, 6);
}

TEST_F(MergeTest, AWrongMergeChangesNothingAndKeepsItsKeyFree) {
  const std::string good = Encode(SummaryOf({1, 2}));
  std::string damaged = good;
  damaged[9] ^= 1;
  const auto changed = [&](const std::function<void(Summary&)>& change) {
    Summary summary = SummaryOf({1, 2});
    change(summary);
    return Encode(summary);
  };
  const std::tuple<std::string, std::string, std::string> cases[] = {
      {"summary_count: 2", good, "announced 2 summaries, and 1 came"},
      {"summaries { name: 'y' more: true }", good, "tensor net/y: the merge went on or ended"},
      {"summaries { name: 'x:0' }", good, "holds it twice"},
      {"summaries { name: '' }", good, "nothing after its scope"},
      {"chunk {}", good, "no summary had `more`"},
      {"step: -1", good, "step must be"},
      {"summaries { name: 'y' settings { histogram: HISTOGRAM_MODE_NONE } }", good,
       "tensor net/y: the summary has 1 histograms"},
      {"", damaged, "tensor net/x: the summary's checksum"},
      {"", changed([](Summary& s) { s.channels[0].count = 3; }), "contradicts"},
      {"", changed([](Summary& s) { s.channels[0].m2 = -1; }), "contradicts"},
      {"", changed([](Summary& s) { s.channels[0].mean = 7; }), "contradicts"},
      {"", changed([](Summary& s) { s.channels[0].max = 1.6F; }), "contradicts"},
      {"", changed([](Summary& s) { s.channels[0].nan_count = int64_t{1} << 62; }), "contradicts"},
      {"", changed([](Summary& s) { s.channels.emplace_back(); }), "has 2 channels"}};
  for (const auto& [more, data, message] : cases) {
    EXPECT_TRUE(FailsWith(Merge("scope: 'net' key: 'k' summaries { name: 'x' } " + more, data),
                          kInvalidArgument, message));
  }
  EXPECT_TRUE(FailsWith(Merge("summaries { name: 'x' }", std::string(20'000, 'x')),
                        kResourceExhausted, "--max-tensor-bytes"));
  // Each binade takes a few bytes on the wire, and a kilobyte in memory.
  std::vector<float> binades(3000);
  for (int i = 0; i < 3000; ++i) binades[i] = static_cast<float>(1 << i % 30);
  EXPECT_TRUE(FailsWith(Merge("summaries { name: 'x' }", Encode(SummaryOf(binades))),
                        kResourceExhausted, "would hold more than --max-tensor-bytes"));
  EXPECT_THAT(Must(core_->ListKeys("", "", 10)), testing::IsEmpty());
  EXPECT_TRUE(Must(Merge("key: 'k'")).merged);
}

TEST_F(MergeTest, AMergeLeavesTheKeptBatchAlone) {
  ASSERT_OK(core_->Declare("net/x", {.keep_last = true}));
  TestStream stream = Open();
  ASSERT_OK(stream.Send(Batch("net/x", "7")));
  ASSERT_OK(Merge(""));
  EXPECT_EQ(Must(core_->Value("net/x")).values<float>()[0], 7);

  ASSERT_OK(stream.Send(Batch("net/x", "8", "step: 5")));
  const auto ahead = core_->parts().editor.Merge({{"net/"}, 20, {{"net/x", {}, SummaryOf({1})}}});
  ASSERT_OK(stream.Send(Batch("net/x", "9", "step: 10")));
  EXPECT_EQ(Must(core_->Value("net/x")).values<float>()[0], 8);
}

}  // namespace
}  // namespace calibrant
