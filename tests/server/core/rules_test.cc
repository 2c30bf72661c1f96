#include <thread>

#include "common/protos.h"
#include "tests/server/core_fixture.h"

namespace calibrant {
namespace {

using testing::ElementsAre;

class RulesTest : public EachStoreTest {};

INSTANTIATE_FOR_EVERY_STORE(RulesTest);

constexpr const char* kHalfABatch =
    "batches { name: 'x' tensor { shape: 2 data: '1234' more: true } }";
constexpr const char* kOtherHalf = "chunk { data: '1234' }";

TEST_P(RulesTest, OutputZeroIsTheSameTensorUnderItsFirstSpelling) {
  Exchange(Batch("s/b:0", "1") + Batch("s/b", "2") + Batch("s/b:1", "3"));
  Restart();
  EXPECT_EQ(Get("s/b").name, "s/b:0");
  EXPECT_EQ(Get("s/b:0").count, 2);
  EXPECT_EQ(Get("s/b:1").count, 1);
}

TEST_P(RulesTest, DeclaringAgainMustAgreeButForTheRecipe) {
  EXPECT_TRUE(FailsWith(core_->Declare("x", {}, true), kNotFound, "tensor x"));
  EXPECT_TRUE(Must(core_->Declare("x", {.axis = 1}, false)));
  EXPECT_FALSE(Must(core_->Declare("x", {.axis = 1, .recipe = Recipe{.bits = 4}}, true)));
  EXPECT_FALSE(Must(core_->Declare("x:0", {.axis = 1})));
  EXPECT_TRUE(FailsWith(core_->Declare("x", {.axis = 1}, false), kAlreadyExists, "reuse"));
  EXPECT_TRUE(FailsWith(core_->Declare("x", {.window = WindowSpec::Last(2)}), kAlreadyExists,
                        "axis=1 window=all histogram=tensor, not axis=none window=last:2"));
  Restart();
  EXPECT_EQ(Get("x").recipe.bits, 4);
}

TEST_P(RulesTest, OnlyTheChannelCountMustStayTheSame) {
  Exchange(
      "batches { name: 'x' axis: 0 tensor { shape: [2, 1] values: [1, 10] } }"
      "batches { name: 'x' axis: -1 tensor { shape: [2, 2] values: [2, 20, 3, 30] } }");
  EXPECT_THAT(Get("x").channels.value().mean, ElementsAre(2, 20));
  EXPECT_TRUE(FailsWith(FromProto(Exchange(Batch("x", "1, 2, 3")).refusals(0)), kInvalidArgument,
                        "3 channels on axis 0, and the tensor has 2"));
  Exchange(Batch("plain", "1"));
  EXPECT_TRUE(FailsWith(FromProto(Exchange(Batch("plain", "1, 2", "axis: 0")).refusals(0)),
                        kInvalidArgument, "without one"));
}

TEST_P(RulesTest, AnEmptyOrFullyMaskedBatchIsNoStepAndSettlesNoChannels) {
  ASSERT_OK(core_->Declare("x", {.axis = 0, .window = WindowSpec::Last(1)}));
  const std::string nothing = "batches { name: 'x' tensor { shape: [0, 5] } }";
  Exchange(nothing + Batch("x", "7, 8, 9", "mask { values: [0, 0, 0] }"));
  EXPECT_FALSE(Get("x").last_step.has_value());
  EXPECT_EQ(Exchange(Batch("x", "1, 2") + nothing + Batch("x", "7, 8", "mask { values: [0, 0] }"))
                .refusals_size(),
            0);
  EXPECT_EQ(Get("x").last_step, 0);
  EXPECT_EQ(Get("x").max, 2);
}

TEST_P(RulesTest, StepsJoinBatchesAndLateOnesAreLeftOut) {
  ASSERT_OK(core_->Declare("x", {.window = WindowSpec::Last(2), .keep_last = true}));
  Exchange(Batch("x", "1", "step: 4") + Batch("x", "2", "step: 7") + Batch("x", "3") +
           Batch("x", "4", "step: 7"));
  Restart();
  EXPECT_THAT(Exchange(Batch("x", "99, 99", "step: 6")).late_names(), ElementsAre("x"));
  Restart();
  const Stats stats = Get("x");
  EXPECT_EQ(std::tie(stats.count, stats.min, stats.max, stats.late_count), std::tuple(3, 2, 4, 1));
  EXPECT_EQ(stats.last_step, 8);
  EXPECT_EQ(Must(core_->Value("x")).values<float>()[0], 3);
}

TEST_P(RulesTest, DeleteTakesWholeSegmentsAndWhatWasNotYetCommitted) {
  TestStream stream = Open();
  ASSERT_OK(stream.Send(Batch("run1/a", "1") + Batch("run1/b/c", "1") + Batch("run10/a", "1")));
  EXPECT_TRUE(FailsWith(core_->Delete("run1", false), kNotFound, "it is a scope"));
  EXPECT_TRUE(FailsWith(core_->Delete("", true), kInvalidArgument, "empty"));
  EXPECT_EQ(Must(core_->Delete("run1", true)), 2);
  ASSERT_OK(stream.Send(Batch("run1/a", "5")));
  EXPECT_EQ(Get("run1/a").count, 1);
  EXPECT_THAT(Must(core_->ListKeys("", "", 9)), ElementsAre("run1/a", "run10/a"));
}

TEST_P(RulesTest, DeleteRefusesWhatWasInFlightEvenIfTheNameComesBack) {
  Exchange(Batch("x", "1"));
  TestStream stream = Open();
  ASSERT_OK(stream.Send(kHalfABatch));
  ASSERT_OK(core_->Delete("x", false));
  Exchange(Batch("x", "5"));
  ASSERT_OK(stream.Send(kOtherHalf));
  EXPECT_TRUE(FailsWith(FromProto(stream.Replies().refusals(0)), kNotFound, "deleted"));
  EXPECT_EQ(Get("x").count, 1);
}

TEST_P(RulesTest, AFirstBatchMeetsTheNameThatWasCreatedMeanwhile) {
  for (const bool fits : {true, false}) {
    TestStream stream = Open();
    ASSERT_OK(stream.Send(kHalfABatch));
    ASSERT_OK(
        core_->Declare("x", fits ? Settings{.window = WindowSpec::Last(3)} : Settings{.axis = 0}));
    ASSERT_OK(stream.Send(kOtherHalf));
    EXPECT_EQ(stream.Replies().refusals_size(), fits ? 0 : 1);
    EXPECT_EQ(Get("x").count, fits ? 2 : 0);
    ASSERT_OK(core_->Delete("x", false));
  }
}

TEST_P(RulesTest, AResentBatchCountsOnceAndAResentQuantizeIsAnswered) {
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

TEST_P(RulesTest, ResumingFencesTheOldStreamAndGapsAreRefused) {
  TestStream old_stream = OpenAsWriter();
  TestStream stream = OpenAsWriter();
  EXPECT_TRUE(FailsWith(old_stream.Send(Batch("x", "1", "sequence: 1")), kAborted, "epoch"));
  EXPECT_TRUE(FailsWith(stream.Send(Batch("x", "1", "sequence: 2")), kAborted, "1 is next"));
  EXPECT_EQ(core_->Get("x").status().code(), kNotFound);
}

TEST_P(RulesTest, RefusalsAreStoredUntilTheyAreAcknowledged) {
  ASSERT_OK(OpenAsWriter().Send(Batch("x/", "1", "sequence: 1")));
  Restart();
  TestStream stream = OpenAsWriter();
  ASSERT_EQ(resumed_.refusals.size(), 1);
  EXPECT_TRUE(FailsWith(resumed_.refusals[0].status, kInvalidArgument, "tensor x/"));
  ASSERT_OK(stream.Send(Batch("x", "1", "sequence: 2") + "acknowledged_sequence: 1"));
  OpenAsWriter();
  EXPECT_EQ(resumed_.refusals.size(), 0);
}

TEST_P(RulesTest, AWriterThatAcknowledgesNoRefusalIsStoppedAtTheLimit) {
  options_.limits.max_refusals = 2;
  Restart();
  TestStream stream = OpenAsWriter();
  const auto wrong = [](int n) { return Batch("x/", "1", fmt::format("sequence: {}", n)); };
  ASSERT_OK(stream.Send(wrong(1) + wrong(2)));
  ASSERT_OK(stream.Send(wrong(3) + "acknowledged_sequence: 1"));
  EXPECT_TRUE(FailsWith(stream.Send(wrong(4)), kResourceExhausted, "--max-refusals"));
  OpenAsWriter();
  EXPECT_EQ(resumed_.refusals.size(), 2);
}

TEST_P(RulesTest, AWriterExpiresAfterSevenIdleDays) {
  OpenAsWriter();
  now_ = now_.load() + std::chrono::days(6);
  OpenAsWriter();
  now_ = now_.load() + std::chrono::days(8);
  EXPECT_TRUE(FailsWith(core_->Resume("w", 2, 0, 1), kNotFound, "expired"));
  core_->ForgetExpiredClients();
  EXPECT_EQ(Must(FindWriter(core_->store(), "w")).epoch, 0);
}

TEST_P(RulesTest, AFailedCommitDropsItsGroupAndTheWriterLearnsWhereItStands) {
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
    EXPECT_EQ(core_->Get("x").ok(), stored);
  }
}

TEST_P(RulesTest, ALongBatchOutlivesTheFailureOfOthersCommits) {
  Exchange(Batch("x", "1"));
  TestStream stream = Open();
  ASSERT_OK(stream.Send(kHalfABatch));
  faults_.lost = 1;
  ASSERT_FALSE(core_->Declare("other", {}).ok());
  ASSERT_OK(stream.Send(kOtherHalf));
  ASSERT_OK(stream.Flush());
  EXPECT_EQ(Get("x").count, 3);
}

TEST_P(RulesTest, ADamagedPieceFailsItsTensorAloneAndCanBeDeleted) {
  Exchange(Batch("summary", "1") + Batch("head", "1") + Batch("gap", "1") + Batch("y", "1"));
  core_.reset();
  const auto of = [](std::string_view key) {
    return fmt::format(
        " WHERE token = (SELECT token FROM pieces JOIN entries ON id = tensor_id WHERE key = '{}')",
        key);
  };
  RunSql(location_, "UPDATE blocks SET data = data || 'x'" + of("summary"));
  RunSql(location_, "UPDATE pieces SET head = head || 'x'" + of("head"));
  RunSql(location_, "DELETE FROM blocks" + of("gap"));
  Restart();
  EXPECT_TRUE(
      FailsWith(core_->Get("summary"), kDataLoss, "tensor summary: the summary's checksum"));
  EXPECT_TRUE(FailsWith(core_->Get("gap"), kDataLoss, "tensor gap: a stored block"));
  EXPECT_TRUE(FailsWith(core_->Get("head"), kDataLoss, "tensor head: its stored settings"));
  EXPECT_EQ(FromProto(Exchange(Batch("head", "1")).refusals(0)).code(), kDataLoss);

  // Observing reads no summary, so a batch is stored, but no fold can hide the damage under it.
  Exchange(Batch("summary", "2"));
  EXPECT_EQ(core_->Fold("summary").status().code(), kDataLoss);
  EXPECT_EQ(core_->Get("summary").status().code(), kDataLoss);
  EXPECT_EQ(Get("y").count, 1);
  for (const char* name : {"summary", "head", "gap"}) EXPECT_OK(core_->Delete(name, false));
}

TEST_P(RulesTest, WritersReadersAndDeletesShareItAndCommitsFailWithoutLoss) {
  constexpr int kWriters = 4;
  constexpr int kBatches = 150;
  std::vector<std::jthread> writers;
  writers.reserve(kWriters);
  for (int i = 0; i < kWriters; ++i) {
    writers.emplace_back([this, id = std::to_string(i)] {
      for (int64_t position = 0; position < kBatches;) {
        const auto resumed = core_->Resume(id, 0, 0, 1);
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
    core_->Declare("other", {}).IgnoreError();
    core_->Get("shared", {{.histogram = true}}).IgnoreError();
    core_->Delete("other", true).IgnoreError();
    core_->Fold("shared").IgnoreError();
  }
  writers.clear();
  Restart();
  EXPECT_EQ(Must(core_->Get("shared", {{.histogram = true}})).histogram.value().counts,
            std::vector<double>(kBatches, kWriters));
}

TEST_P(RulesTest, ASearchIsMadeOnceForEachStateOfAName) {
  Exchange(Batch("x", "1, 2, 30"));
  const BatchHeader header = {.name = "x",
                              .shape = {1},
                              .observe = false,
                              .quantize = true,
                              .recipe = Recipe{.method = Method::kMse}};
  // Without the histograms there can be no search.
  const auto searched = [&](float max) {
    Pace pace;
    Reading reading = Must(core_->parts().editor.Inspect(header, pace)).second;
    EXPECT_NEAR(Must(StatsOf(reading, *header.recipe, 1, pace)).range.value().max[0], max,
                max / 50);
    return !reading.digest.histograms.empty();
  };
  EXPECT_TRUE(searched(30));
  EXPECT_FALSE(searched(30));
  Exchange(Batch("x", "60"));
  EXPECT_TRUE(searched(60));
  EXPECT_FALSE(searched(60));
}

TEST_P(RulesTest, RestoreRefusesWhatWasInFlightAndIdsStayDistinct) {
  Exchange(Batch("x", "1"));
  ASSERT_OK(core_->CreateSnapshot("", "v1"));
  Exchange(Batch("newer", "7"));
  TestStream stream = Open();
  ASSERT_OK(stream.Send(kHalfABatch));
  EXPECT_EQ(Must(core_->Restore("", "v1")), 1);
  ASSERT_OK(stream.Send(kOtherHalf));
  EXPECT_TRUE(FailsWith(FromProto(stream.Replies().refusals(0)), kNotFound, "restored"));
  Exchange(Batch("newest", "9") + Batch("x", "2"));
  Restart();
  EXPECT_THAT(Must(core_->ListKeys("", "", 9)), ElementsAre("newest", "x"));
  EXPECT_EQ(Get("x").mean, 1.5);
  EXPECT_EQ(Must(core_->Get("x", {.snapshot = "v1"})).mean, 1);
}

TEST_P(RulesTest, NamesThatDoNotFitTheCacheComeBackWhole) {
  options_.memory.bytes = 4 * 40'000;
  Restart();
  TestStream stream = Open();
  ASSERT_OK(stream.Send(kHalfABatch));
  for (int round = 1; round <= 3; ++round) {
    for (int i = 0; i < 200; i += 4) {
      std::string batches;
      for (int name = i; name < i + 4; ++name)
        batches += Batch(std::to_string(name), std::to_string(round));
      Exchange(batches + Batch("x", "0"));
      ASSERT_LE(core_->parts().cache.bytes(), 40'000);
    }
  }
  for (int name = 0; name < 200; ++name) {
    const Stats stats = Must(core_->Get(std::to_string(name), {{.histogram = true}}));
    ASSERT_THAT(stats.histogram.value().counts, ElementsAre(1, 1, 1));
  }
  ASSERT_OK(stream.Send(kOtherHalf));
  EXPECT_EQ(Get("x").count, 152);
}

TEST_P(RulesTest, EachLimitRefusesWithItsFlagAndSparesWhatExists) {
  options_.limits = {.max_names = 2, .max_channels = 2, .max_window_steps = 2, .max_snapshots = 1};
  Restart();
  const auto expect_refused = [](const absl::Status& status, std::string_view flag) {
    EXPECT_TRUE(FailsWith(status, kResourceExhausted, flag));
  };
  const auto refusal = [&](const std::string& batch) {
    return FromProto(Exchange(batch).refusals(0));
  };
  const auto merge = [&](const Settings& settings, int channels) {
    return core_
        ->Merge({.parts = {{"m", settings, Summary::Empty(channels, HistogramMode::kTensor)}}})
        .status();
  };
  expect_refused(refusal(Batch("a", "1, 2, 3", "axis: 0")), "--max-channels");
  expect_refused(merge({.axis = 0}, 3), "--max-channels");
  expect_refused(refusal(Batch("a", "1", "settings { window { last: 3 } }")), "--max-window-steps");
  expect_refused(core_->Declare("a", {.window = WindowSpec::Last(3)}).status(), "--max-window");
  expect_refused(merge({.window = WindowSpec::Last(3)}, 1), "--max-window-steps");

  expect_refused(refusal(Batch("a", "1") + Batch("b", "1") + Batch("c", "1") + Batch("a", "2")),
                 "--max-names");
  expect_refused(core_->Declare("c", {}).status(), "--max-names");
  expect_refused(merge({}, 1), "--max-names");
  EXPECT_EQ(Get("a").count, 2);

  ASSERT_OK(core_->CreateSnapshot("", "v1"));
  expect_refused(core_->CreateSnapshot("", "v2").status(), "--max-snapshots");
  ASSERT_OK(core_->Delete("b", false));
  EXPECT_OK(core_->Declare("c", {}));
}

TEST_P(RulesTest, AStreamWaitsForMemoryThatAnotherHolds) {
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
