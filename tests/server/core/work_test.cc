// The work of a call follows the size of its change, and holds up no other tensor.
#include <future>
#include <random>
#include <thread>

#include "common/protos.h"
#include "tests/server/core_fixture.h"

namespace calibrant {
namespace {

class WorkTest : public EachStoreTest {
 protected:
  void CreateTensors(const std::string& scope, int count) {
    std::string batches;
    for (int i = 0; i < count; ++i) batches += Batch(fmt::format("{}/{}", scope, i), "1, 2");
    Exchange(batches);
  }

  // Commits so many rows of normal values to a tensor with a histogram for each of its channels.
  void ObserveWide(const std::string& name, int64_t rows, int64_t channels,
                   WindowSpec window = {}) {
    std::normal_distribution<float> normal;
    std::vector<float> values(rows * channels);
    for (float& value : values) value = normal(random_);
    v1::StreamRequest request;
    v1::Batch& batch = *request.add_batches();
    batch.set_name(name);
    *batch.mutable_settings() =
        ToProto(Settings{.axis = 1, .window = window, .histogram = HistogramMode::kChannel});
    *batch.mutable_tensor() = TensorHead(DType::kFloat32, {rows, channels});
    batch.mutable_tensor()->set_data(values.data(), values.size() * sizeof(float));
    TestStream stream = Open();
    ASSERT_OK(stream.Send(request));
    ASSERT_OK(stream.Flush());
    refusals_ = stream.Replies().refusals();
  }

  std::string Answer(const std::string& name, const std::string& snapshot = "") {
    const Recipe by_channel = {.method = Method::kMinMax, .per_channel = true};
    return ToProto(Must(core_->Get(name, {{by_channel, true}, snapshot}))).SerializeAsString();
  }

  std::mt19937 random_{1};
  google::protobuf::RepeatedPtrField<v1::Refusal> refusals_;
};

INSTANTIATE_FOR_EVERY_STORE(WorkTest);

// Moments round differently in another order, and a step's summaries are merged in three places: in
// the tensor, in its delta while they are small, and by the committer.
TEST_P(WorkTest, BatchesOfOneCommitGiveTheSameBitsBeforeItAndFromTheStore) {
  std::normal_distribution<float> normal(1000, 1);
  std::map<std::string, std::string> answers;
  for (const int channels : {1, 3, 100, 2000}) {
    const std::string name = std::to_string(channels);
    TestStream stream = Open();
    for (int i = 0; i < 40; ++i) {
      const auto rows = static_cast<int64_t>(1 + random_() % 9);
      v1::StreamRequest request;
      v1::Batch& batch = *request.add_batches();
      batch.set_name(name);
      *batch.mutable_settings() =
          ToProto(Settings{.axis = 1, .histogram = HistogramMode::kChannel});
      *batch.mutable_tensor() = TensorHead(DType::kFloat32, {rows, channels});
      for (int64_t j = 0; j < rows * channels; ++j)
        batch.mutable_tensor()->add_values(normal(random_));
      ASSERT_OK(stream.Send(request));
      if (i == 10) {
        ASSERT_OK(stream.Flush());
      }
      if (i == 20) Get(name);  // Which loads the tensor, and applies its open delta.
    }
    answers[name] = Answer(name);
    ASSERT_OK(stream.Flush());
    ASSERT_EQ(Get(name).last_step, 39);
  }
  Restart();
  for (const auto& [name, answer] : answers) EXPECT_TRUE(Answer(name) == answer) << name;
}

TEST_P(WorkTest, OpenStreamsReadNothingForTheirCommits) {
  std::vector<TestStream> streams;
  streams.reserve(40);
  for (int i = 0; i < 40; ++i) {
    ASSERT_OK(core_->Resume(std::to_string(i), 0, 0, 1));
    streams.push_back(Open());
    ASSERT_OK(streams[i].Send(fmt::format("writer {{ id: '{}' epoch: 1 }}", i)));
  }
  for (int commit = 1; commit <= 10; ++commit) {
    faults_.read_count = 0;
    for (TestStream& stream : streams)
      ASSERT_OK(stream.Send(Batch("x", "1", fmt::format("sequence: {}", commit))));
    ASSERT_OK(streams[0].Flush());
    EXPECT_LE(faults_.read_count, commit == 1 ? 41 : 1);  // A shared store is checked now and then.
  }
  EXPECT_EQ(Get("x").count, 400);
}

TEST_P(WorkTest, ObservingNeitherReadsNorHoldsATensorsSummaries) {
  ObserveWide("x", 2100, 64);
  Restart();
  int block_reads = 0;
  faults_.before_read = [&](std::string_view sql) { block_reads += sql.ends_with("part = ?2"); };
  ObserveWide("x", 1, 64);
  EXPECT_EQ(block_reads, 0);
  EXPECT_LT(core_->parts().cache.bytes(), 4000);
  EXPECT_EQ(Get("x").count, 2101 * 64);
  EXPECT_EQ(block_reads, 2);
}

TEST_P(WorkTest, ATensorThatIsSlowToLoadHoldsUpNoOther) {
  Exchange(Batch("slow", "1") + Batch("other", "1"));
  Restart();
  std::promise<void> reached;
  std::promise<void> released;
  std::atomic<bool> is_first = true;
  faults_.before_read = [&](std::string_view sql) {
    if (!sql.starts_with("SELECT data FROM blocks") || !is_first.exchange(false)) return;
    reached.set_value();
    released.get_future().wait();
  };
  const std::jthread reader([&] { EXPECT_EQ(Get("slow").count, 1); });
  reached.get_future().wait();
  Exchange(Batch("other", "2") + Batch("s/new", "3"));
  EXPECT_EQ(Get("other").count, 2);
  EXPECT_OK(core_->CreateSnapshot("", "v"));
  EXPECT_OK(core_->Delete("s", true));
  released.set_value();
}

TEST_P(WorkTest, CallsOnAScopeCopyNoDataAndMakeOnlyShortWrites) {
  CreateTensors("big", 1500);
  const int64_t blocks = core_->CountBlocks();
  faults_.written_count = faults_.longest_write = 0;
  ASSERT_EQ(Must(core_->CreateSnapshot("big", "v")).tensor_count, 1500);
  EXPECT_LE(faults_.written_count, 3);
  ASSERT_EQ(Must(core_->Restore("big", "v")), 1500);
  core_->SweepAll();
  EXPECT_EQ(core_->CountBlocks(), blocks);
  EXPECT_EQ(Get("big/1499").count, 2);

  faults_.written_count = 0;
  ASSERT_EQ(Must(core_->Delete("big", true)), 1500);
  EXPECT_LE(faults_.written_count, 5);
  core_->SweepAll();
  EXPECT_EQ(core_->CountRows(), 0);
  EXPECT_LT(faults_.longest_write, 600);
}

TEST_P(WorkTest, OthersCommitAndReadWhileARestoreIsStaged) {
  CreateTensors("big", 300);
  ASSERT_OK(core_->CreateSnapshot("big", "v"));
  int pauses = 0;
  Pace pace(core_->parts().slow_lane, [&] {
    Exchange(Batch("other", "1") + Batch("big/0", "3"));
    EXPECT_EQ(Get("big/0").count, 2 + ++pauses);
    EXPECT_EQ(Must(core_->ListKeys("big", "", 999)).size(), 300);
    core_->SweepAll();
    return false;
  });
  ASSERT_OK(core_->parts().scopes.Restore("big", "v", pace));
  EXPECT_GE(pauses, 3);
  EXPECT_EQ(Get("other").count, pauses);
  EXPECT_EQ(Get("big/0").count, 2);
}

TEST_P(WorkTest, ALargeFoldIsManyWritesAndChangesNoAnswerWhereverItFails) {
  for (int step = 0; step < 11; ++step) {
    ObserveWide("s/x", 40, 1024, WindowSpec::Decay(0.9));
    if (step == 4) ASSERT_OK(core_->CreateSnapshot("s", "v"));
  }
  const std::pair answers(Answer("s/x"), Answer("s/x", "v"));
  int writes = 0;
  for (bool folded = false; !folded;) {
    faults_.lose_write_in = ++writes;
    folded = core_->Fold("s/x").ok();
    faults_.lose_write_in = 0;
    Restart();
    ASSERT_TRUE(std::pair(Answer("s/x"), Answer("s/x", "v")) == answers) << writes;
  }
  EXPECT_GE(writes, 3);
  ASSERT_OK(core_->DeleteSnapshot("s", "v"));
  core_->SweepAll();
  const auto pieces = Must(FindTensor(core_->store(), kCurrent, "s/x")).value().pieces;
  ASSERT_EQ(pieces.size(), 1);
  EXPECT_EQ(core_->CountBlocks(), pieces[0].block_count);
}

TEST_P(WorkTest, FoldsKeepATensorToAFewPieces) {
  int folds = 0;
  for (int commit = 0; commit < 100; ++commit) {
    Exchange(Batch("x", std::to_string(commit)));
    folds += Must(core_->FoldWhatIsDue());
    ASSERT_LE(core_->CountBlocks(), 34);
  }
  EXPECT_EQ(folds, 3);
  EXPECT_EQ(Get("x").count, 100);
}

TEST_P(WorkTest, AReadThatAFoldOvertakesBeginsAgain) {
  for (const char* value : {"1", "2", "3"}) Exchange(Batch("x", value));
  Restart();
  bool is_first = true;
  faults_.before_read = [&](std::string_view sql) {
    if (sql.starts_with("SELECT data FROM blocks") && std::exchange(is_first, false))
      EXPECT_EQ(Must(core_->Fold("x")), 1);
  };
  EXPECT_EQ(Get("x").mean, 2);
}

TEST_P(WorkTest, ATensorThatWouldOutgrowItsShareIsRefusedAndKeepsWhatItHas) {
  options_.memory.bytes = 16 << 20;
  Restart();
  int steps = 0;
  for (; refusals_.empty() && steps < 100; ++steps)
    ObserveWide("x", 100, 512, WindowSpec::Last(256));
  EXPECT_TRUE(FailsWith(FromProto(refusals_.at(0)), kResourceExhausted, "--max-memory-bytes"));
  EXPECT_EQ(Get("x").count, (steps - 1) * 100 * 512);
  EXPECT_GT(core_->parts().cache.bytes(), 2 << 20);  // So the estimate was not far too high,
  EXPECT_LE(core_->parts().cache.bytes(), 4 << 20);  // nor too low.
}

TEST_P(WorkTest, ASearchStopsBetweenChannelsOnceItsClientHasGone) {
  ObserveWide("x", 50, 200);
  int checks = 0;
  Pace pace(core_->parts().slow_lane, [&] { return ++checks > 20; });
  const Recipe search = {.method = Method::kPercentile, .per_channel = true};
  EXPECT_EQ(core_->parts().queries.Get("x", {{search}}, pace).status().code(),
            absl::StatusCode::kCancelled);
  EXPECT_EQ(checks, 21);
  EXPECT_EQ(Must(core_->Get("x", {{search}})).range.value().max.size(), 200);
}

TEST_P(WorkTest, AReadingKeepsItsChannelsWhileTheTensorChanges) {
  ObserveWide("x", 3, 8);
  Pace pace;
  Reading reading = Must(core_->parts().queries.Read("x", "", {.histograms = true}, pace));
  ObserveWide("x", 2, 8);
  const Bins bins = Must(Describe(reading, {.histogram = true}, pace)).histogram.value();
  EXPECT_EQ(std::accumulate(bins.counts.begin(), bins.counts.end(), 0.0), 24);
  EXPECT_EQ(Get("x").count, 40);
}

}  // namespace
}  // namespace calibrant
