#include <thread>

#include "common/protos.h"
#include "tests/server/core_fixture.h"

namespace calibrant {
namespace {

using testing::ElementsAre;

class RegistryTest : public CoreTest, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() != "Postgres") return;
    SKIP_WITHOUT_POSTGRES();
    location_ = NewPostgresLocation();
    Restart();
  }
};

INSTANTIATE_FOR_EVERY_STORE(RegistryTest);

constexpr const char* kHalfABatch =
    "batches { name: 'x' tensor { shape: 2 data: '1234' more: true } }";
constexpr const char* kOtherHalf = "chunk { data: '1234' }";

TEST_P(RegistryTest, OutputZeroIsTheSameTensorUnderItsFirstSpelling) {
  Exchange(Batch("s/b:0", "1") + Batch("s/b", "2") + Batch("s/b:1", "3"));
  Restart();
  EXPECT_EQ(Get("s/b").name, "s/b:0");
  EXPECT_EQ(Get("s/b:0").count, 2);
  EXPECT_EQ(Get("s/b:1").count, 1);
}

TEST_P(RegistryTest, DeclaringAgainMustAgreeButForTheRecipe) {
  EXPECT_TRUE(FailsWith(registry_->Declare("x", {}, true), kNotFound, "tensor x"));
  EXPECT_TRUE(Must(registry_->Declare("x", {.axis = 1}, false)));
  EXPECT_FALSE(Must(registry_->Declare("x", {.axis = 1, .recipe = Recipe{.bits = 4}}, true)));
  EXPECT_FALSE(Must(registry_->Declare("x:0", {.axis = 1})));
  EXPECT_TRUE(FailsWith(registry_->Declare("x", {.axis = 1}, false), kAlreadyExists, "reuse"));
  EXPECT_TRUE(FailsWith(registry_->Declare("x", {.window = WindowSpec::Last(2)}), kAlreadyExists,
                        "axis=1 window=all histogram=tensor, not axis=none window=last:2"));
  Restart();
  EXPECT_EQ(Get("x").recipe.bits, 4);
}

TEST_P(RegistryTest, OnlyTheChannelCountMustStayTheSame) {
  Exchange(
      "batches { name: 'x' axis: 0 tensor { shape: [2, 1] values: [1, 10] } }"
      "batches { name: 'x' axis: -1 tensor { shape: [2, 2] values: [2, 20, 3, 30] } }");
  EXPECT_THAT(Get("x").channels.value().mean, ElementsAre(2, 20));
  EXPECT_TRUE(FailsWith(FromProto(Exchange(Batch("x", "1, 2, 3")).refusals(0)), kInvalidArgument,
                        "3 channels on axis 0, and the name has 2"));
  Exchange(Batch("plain", "1"));
  EXPECT_TRUE(FailsWith(FromProto(Exchange(Batch("plain", "1, 2", "axis: 0")).refusals(0)),
                        kInvalidArgument, "without one"));
}

TEST_P(RegistryTest, AnEmptyOrFullyMaskedBatchIsNoStepAndSettlesNoChannels) {
  ASSERT_OK(registry_->Declare("x", {.axis = 0, .window = WindowSpec::Last(1)}));
  const std::string nothing = "batches { name: 'x' tensor { shape: [0, 5] } }";
  Exchange(nothing + Batch("x", "7, 8, 9", "mask { values: [0, 0, 0] }"));
  EXPECT_FALSE(Get("x").last_step.has_value());
  EXPECT_EQ(Exchange(Batch("x", "1, 2") + nothing + Batch("x", "7, 8", "mask { values: [0, 0] }"))
                .refusals_size(),
            0);
  EXPECT_EQ(Get("x").last_step, 0);
  EXPECT_EQ(Get("x").max, 2);
}

TEST_P(RegistryTest, StepsJoinBatchesAndLateOnesAreLeftOut) {
  ASSERT_OK(registry_->Declare("x", {.window = WindowSpec::Last(2), .keep_last = true}));
  Exchange(Batch("x", "1", "step: 4") + Batch("x", "2", "step: 7") + Batch("x", "3") +
           Batch("x", "4", "step: 7"));
  Restart();
  EXPECT_THAT(Exchange(Batch("x", "99, 99", "step: 6")).late_names(), ElementsAre("x"));
  Restart();
  const Stats stats = Get("x");
  EXPECT_EQ(std::tie(stats.count, stats.min, stats.max, stats.late_count), std::tuple(3, 2, 4, 1));
  EXPECT_EQ(stats.last_step, 8);
  EXPECT_EQ(Must(registry_->Value("x")).values<float>()[0], 3);
}

TEST_P(RegistryTest, DeleteTakesWholeSegmentsAndWhatWasNotYetCommitted) {
  TestStream stream = Open();
  ASSERT_OK(stream.Send(Batch("run1/a", "1") + Batch("run1/b/c", "1") + Batch("run10/a", "1")));
  EXPECT_TRUE(FailsWith(registry_->Delete("run1", false), kNotFound, "it is a scope"));
  EXPECT_TRUE(FailsWith(registry_->Delete("", true), kInvalidArgument, "empty"));
  EXPECT_EQ(Must(registry_->Delete("run1", true)), 2);
  ASSERT_OK(stream.Send(Batch("run1/a", "5")));
  EXPECT_EQ(Get("run1/a").count, 1);
  EXPECT_THAT(Must(registry_->ListKeys("", "", 9)), ElementsAre("run1/a", "run10/a"));
}

TEST_P(RegistryTest, DeleteRefusesWhatWasInFlightEvenIfTheNameComesBack) {
  Exchange(Batch("x", "1"));
  TestStream stream = Open();
  ASSERT_OK(stream.Send(kHalfABatch));
  ASSERT_OK(registry_->Delete("x", false));
  Exchange(Batch("x", "5"));
  ASSERT_OK(stream.Send(kOtherHalf));
  EXPECT_TRUE(FailsWith(FromProto(stream.Replies().refusals(0)), kNotFound, "deleted"));
  EXPECT_EQ(Get("x").count, 1);
}

TEST_P(RegistryTest, AFirstBatchMeetsTheNameThatWasCreatedMeanwhile) {
  for (const bool fits : {true, false}) {
    TestStream stream = Open();
    ASSERT_OK(stream.Send(kHalfABatch));
    ASSERT_OK(registry_->Declare(
        "x", fits ? Settings{.window = WindowSpec::Last(3)} : Settings{.axis = 0}));
    ASSERT_OK(stream.Send(kOtherHalf));
    EXPECT_EQ(stream.Replies().refusals_size(), fits ? 0 : 1);
    EXPECT_EQ(Get("x").count, fits ? 2 : 0);
    ASSERT_OK(registry_->Delete("x", false));
  }
}

TEST_P(RegistryTest, AResentBatchCountsOnceAndAResentQuantizeIsAnswered) {
  const std::string batches =
      Batch("x", "1", "sequence: 1") + Batch("x", "2", "sequence: 2 quantize {}");
  ASSERT_OK(OpenAsWriter().Send(batches));
  Restart();
  TestStream stream = OpenAsWriter();
  EXPECT_EQ(resumed_.writer.position, 2);
  ASSERT_OK(stream.Send(batches + Batch("x", "3", "sequence: 3")));
  EXPECT_EQ(stream.Replies().quantized().stats().count(), 2);
  EXPECT_EQ(Get("x").count, 3);
}

TEST_P(RegistryTest, ResumingFencesTheOldStreamAndGapsAreRefused) {
  TestStream old_stream = OpenAsWriter();
  TestStream stream = OpenAsWriter();
  EXPECT_TRUE(FailsWith(old_stream.Send(Batch("x", "1", "sequence: 1")), kAborted, "epoch"));
  EXPECT_TRUE(FailsWith(stream.Send(Batch("x", "1", "sequence: 2")), kAborted, "1 is next"));
  EXPECT_EQ(registry_->Get("x").status().code(), kNotFound);
}

TEST_P(RegistryTest, RefusalsAreStoredUntilTheyAreAcknowledged) {
  ASSERT_OK(OpenAsWriter().Send(Batch("x/", "1", "sequence: 1")));
  Restart();
  TestStream stream = OpenAsWriter();
  ASSERT_EQ(resumed_.refusals.size(), 1);
  EXPECT_TRUE(FailsWith(resumed_.refusals[0].status, kInvalidArgument, "tensor x/"));
  ASSERT_OK(stream.Send(Batch("x", "1", "sequence: 2") + "acknowledged_sequence: 1"));
  OpenAsWriter();
  EXPECT_EQ(resumed_.refusals.size(), 0);
}

TEST_P(RegistryTest, AWriterExpiresAfterSevenIdleDays) {
  OpenAsWriter();
  now_ = now_.load() + std::chrono::days(6);
  OpenAsWriter();
  now_ = now_.load() + std::chrono::days(8);
  EXPECT_TRUE(FailsWith(registry_->Resume("w", 2, 0, 1), kNotFound, "expired"));
  Exchange(Batch("x", "1"));
  registry_.reset();
  EXPECT_FALSE(Must(Must(Store::Open(location_))->FindWriter("w")).has_value());
}

TEST_P(RegistryTest, AFailedCommitDropsItsGroupAndTheWriterLearnsWhereItStands) {
  for (const bool stored : {false, true}) {
    (stored ? faults_.doubtful : faults_.lost) = 1;
    TestStream bystander = Open();
    TestStream stream = OpenAsWriter();
    ASSERT_OK(stream.Send(Batch("x", "1", "sequence: 1")));
    ASSERT_OK(bystander.Send(kHalfABatch));
    EXPECT_TRUE(FailsWith(stream.Flush(), kUnavailable, "could not commit"));
    EXPECT_EQ(stream.Replies().durable_sequence(), 0);
    EXPECT_EQ(bystander.Send(kOtherHalf).code(), kUnavailable);
    OpenAsWriter();
    EXPECT_EQ(resumed_.writer.position, stored ? 1 : 0);
    EXPECT_EQ(registry_->Get("x").ok(), stored);
  }
}

TEST_P(RegistryTest, ALongBatchOutlivesTheFailureOfOthersCommits) {
  Exchange(Batch("x", "1"));
  TestStream stream = Open();
  ASSERT_OK(stream.Send(kHalfABatch));
  faults_.lost = 1;
  ASSERT_FALSE(registry_->Declare("other", {}).ok());
  ASSERT_OK(stream.Send(kOtherHalf));
  ASSERT_OK(stream.Flush());
  EXPECT_EQ(Get("x").count, 3);
}

TEST_P(RegistryTest, ADamagedSummaryFailsItsNameAloneAndCanBeDeleted) {
  Exchange(Batch("x", "1") + Batch("y", "1"));
  registry_.reset();
  RunSql(location_, "UPDATE summaries SET data = data || 'x' WHERE tensor_id = 1 AND step = 0");
  Restart();
  EXPECT_TRUE(FailsWith(registry_->Get("x"), kDataLoss, "tensor x: the summary's checksum"));
  EXPECT_EQ(FromProto(Exchange(Batch("x", "1")).refusals(0)).code(), kDataLoss);
  EXPECT_EQ(Get("y").count, 1);
  EXPECT_OK(registry_->Delete("x", false));
}

TEST_P(RegistryTest, WritersReadersAndDeletesShareItAndCommitsFailWithoutLoss) {
  constexpr int kWriters = 4;
  constexpr int kBatches = 150;
  std::vector<std::jthread> writers;
  writers.reserve(kWriters);
  for (int i = 0; i < kWriters; ++i) {
    writers.emplace_back([this, id = std::to_string(i)] {
      for (int64_t position = 0; position < kBatches;) {
        const auto resumed = registry_->Resume(id, 0, 0, 1);
        if (!resumed.ok()) continue;
        position = resumed->writer.position;
        TestStream stream = Open();
        absl::Status status =
            stream.Send(fmt::format("writer {{ id: '{}' epoch: {} }}", id, resumed->writer.epoch));
        for (int64_t n = position + 1; n <= kBatches && status.ok(); ++n) {
          status = stream.Send(
              Batch("shared", std::to_string(n), fmt::format("sequence: {} quantize {{}}", n)));
          if (n % 10 == 0) status.Update(stream.Flush());
        }
      }
    });
  }
  for (int round = 0; round < 20; ++round) {
    (round % 2 == 0 ? faults_.lost : faults_.doubtful) = 1;
    registry_->Declare("other", {}).IgnoreError();
    registry_->Get("shared", {.histogram = true}).IgnoreError();
    registry_->Delete("other", true).IgnoreError();
  }
  writers.clear();
  Restart();
  EXPECT_EQ(Must(registry_->Get("shared", {.histogram = true})).histogram.value().counts,
            std::vector<double>(kBatches, kWriters));
}

TEST_P(RegistryTest, ASearchIsMadeOnceForEachStateOfAName) {
  Exchange(Batch("x", "1, 2, 30"));
  const BatchHeader header = {.name = "x",
                              .shape = {1},
                              .observe = false,
                              .quantize = true,
                              .recipe = Recipe{.method = Method::kMse}};
  // Without the histograms there can be no search.
  const auto searched = [&](float max) {
    const Reading reading = Must(registry_->Inspect(header)).second;
    EXPECT_NEAR(StatsOf(reading, *header.recipe, 1).range.value().max[0], max, max / 50);
    return !reading.digest.histograms.empty();
  };
  EXPECT_TRUE(searched(30));
  EXPECT_FALSE(searched(30));
  Exchange(Batch("x", "60"));
  EXPECT_TRUE(searched(60));
  EXPECT_FALSE(searched(60));
}

TEST_P(RegistryTest, RestoreRefusesWhatWasInFlightAndIdsStayDistinct) {
  Exchange(Batch("x", "1"));
  ASSERT_OK(registry_->CreateSnapshot("", "v1"));
  Exchange(Batch("newer", "7"));
  TestStream stream = Open();
  ASSERT_OK(stream.Send(kHalfABatch));
  EXPECT_EQ(Must(registry_->Restore("", "v1")), 1);
  ASSERT_OK(stream.Send(kOtherHalf));
  EXPECT_TRUE(FailsWith(FromProto(stream.Replies().refusals(0)), kNotFound, "restored"));
  Exchange(Batch("newest", "9") + Batch("x", "2"));
  Restart();
  EXPECT_THAT(Must(registry_->ListKeys("", "", 9)), ElementsAre("newest", "x"));
  EXPECT_EQ(Get("x").mean, 1.5);
  EXPECT_EQ(Must(registry_->Get("x", {.snapshot = "v1"})).mean, 1);
}

TEST_P(RegistryTest, NamesThatDoNotFitTheCacheComeBackWhole) {
  options_.cache_bytes = 40'000;
  Restart();
  TestStream stream = Open();
  ASSERT_OK(stream.Send(kHalfABatch));
  for (int round = 1; round <= 3; ++round) {
    for (int i = 0; i < 200; i += 4) {
      std::string batches;
      for (int name = i; name < i + 4; ++name)
        batches += Batch(std::to_string(name), std::to_string(round));
      Exchange(batches + Batch("x", "0"));
      ASSERT_LE(registry_->cache_bytes(), 40'000);
    }
  }
  for (int name = 0; name < 200; ++name) {
    const Stats stats = Must(registry_->Get(std::to_string(name), {.histogram = true}));
    ASSERT_THAT(stats.histogram.value().counts, ElementsAre(1, 1, 1));
  }
  ASSERT_OK(stream.Send(kOtherHalf));
  EXPECT_EQ(Get("x").count, 152);
}

TEST_P(RegistryTest, EachLimitRefusesWithItsFlagAndSparesWhatExists) {
  options_.limits = {.max_names = 2, .max_channels = 2, .max_window_steps = 2, .max_snapshots = 1};
  Restart();
  const auto expect_refused = [](const absl::Status& status, std::string_view flag) {
    EXPECT_TRUE(FailsWith(status, kResourceExhausted, flag));
  };
  const auto refusal = [&](const std::string& batch) {
    return FromProto(Exchange(batch).refusals(0));
  };
  const auto merge = [&](const Settings& settings, int channels) {
    return registry_
        ->Merge({.parts = {{"m", settings, Summary::Empty(channels, HistogramMode::kTensor)}}})
        .status();
  };
  expect_refused(refusal(Batch("a", "1, 2, 3", "axis: 0")), "--max-channels");
  expect_refused(merge({.axis = 0}, 3), "--max-channels");
  expect_refused(refusal(Batch("a", "1", "settings { window { last: 3 } }")), "--max-window-steps");
  expect_refused(registry_->Declare("a", {.window = WindowSpec::Last(3)}).status(), "--max-window");
  expect_refused(merge({.window = WindowSpec::Last(3)}, 1), "--max-window-steps");

  expect_refused(refusal(Batch("a", "1") + Batch("b", "1") + Batch("c", "1") + Batch("a", "2")),
                 "--max-names");
  expect_refused(registry_->Declare("c", {}).status(), "--max-names");
  expect_refused(merge({}, 1), "--max-names");
  EXPECT_EQ(Get("a").count, 2);

  ASSERT_OK(registry_->CreateSnapshot("", "v1"));
  expect_refused(registry_->CreateSnapshot("", "v2").status(), "--max-snapshots");
  ASSERT_OK(registry_->Delete("b", false));
  EXPECT_OK(registry_->Declare("c", {}));
}

TEST_P(RegistryTest, AStreamWaitsForMemoryThatAnotherHolds) {
  const std::string head = "batches { name: 'x' quantize {} tensor { shape: 1000 more: true } }";
  std::array streams = {Open(), Open(), Open()};
  for (TestStream& stream : streams) ASSERT_OK(stream.Send(head));
  EXPECT_FALSE(streams[1].blocked());
  EXPECT_TRUE(streams[2].blocked());
  streams[0].End().IgnoreError();
  EXPECT_FALSE(streams[2].blocked());
}

}  // namespace
}  // namespace calibrant
