// Two cores on one PostgreSQL, with commits only where a test asks for them.
#include <fstream>
#include <random>

#include "common/protos.h"
#include "tests/server/core_fixture.h"

namespace calibrant {
namespace {

using testing::ElementsAre;

constexpr const char* kHalfABatchInScope =
    "batches { name: 's/x' tensor { shape: 2 data: '1234' more: true } }";

class ReplicasTest : public CoreTest {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_POSTGRES();
    location_ = NewPostgresLocation();
    Restart();
    other_ = OpenCore();
  }

  TestStream OpenOther() { return TestStream(Context(*other_)); }

  v1::StreamResponse ExchangeWithOther(const std::string& text) {
    TestStream stream = OpenOther();
    EXPECT_OK(stream.Send(text));
    EXPECT_OK(stream.Flush());
    return stream.Replies();
  }

  std::unique_ptr<BlockingCore> other_;
};

TEST_F(ReplicasTest, BothCreateANameAndTheirBatchesAdd) {
  TestStream first = Open();
  TestStream second = OpenOther();
  ASSERT_OK(first.Send(Batch("x:0", "1")));
  ASSERT_OK(second.Send(Batch("x", "2, 3")));
  ASSERT_OK(first.Flush());
  ASSERT_OK(second.Flush());
  for (BlockingCore* core : {core_.get(), other_.get()}) {
    const Stats stats = Must(core->Get("x"));
    EXPECT_EQ(std::tie(stats.name, stats.count, stats.mean), std::tuple("x:0", 3, 2));
    EXPECT_EQ(stats.last_step, 1);
  }
}

TEST_F(ReplicasTest, OfTwoChannelCountsTheFirstCommittedWinsAndTheOtherIsRefusedOnResending) {
  for (const std::string name : {"new", "declared"}) {
    if (name == "declared") ASSERT_OK(other_->Declare(name, {.axis = 0}));
    TestStream loser = OpenAsWriter();
    const int64_t position = resumed_.writer.position;
    const std::string batches =
        Batch(name, "1, 2, 3", fmt::format("axis: 0 sequence: {}", position + 1)) +
        Batch(name + " too", "1", fmt::format("sequence: {}", position + 2));
    ASSERT_OK(loser.Send(batches));
    ExchangeWithOther(Batch(name, "5, 6", "axis: 0"));
    EXPECT_EQ(loser.Flush().code(), kAborted);

    TestStream again = OpenAsWriter();
    ASSERT_EQ(resumed_.writer.position, position);
    ASSERT_OK(again.Send(batches));
    ASSERT_OK(again.Flush());
    EXPECT_TRUE(FailsWith(FromProto(again.Replies().refusals(0)), kInvalidArgument,
                          "3 channels on axis 0, and the tensor has 2"));
    EXPECT_THAT(Get(name).channels.value().mean, ElementsAre(5, 6));
    EXPECT_EQ(Get(name + " too").count, 1);
  }
}

TEST_F(ReplicasTest, OfTwoRolesTheFirstCommittedWinsAlsoAfterAnAgreement) {
  TestStream stream = Open();
  ASSERT_OK(stream.Send(Batch("x", "1")));
  ExchangeWithOther(Batch("x", "2", "description { role: ROLE_INPUT }"));
  ASSERT_OK(stream.Flush());
  ASSERT_OK(stream.Send(Batch("x", "3", "description { role: ROLE_OUTPUT }")));
  EXPECT_EQ(stream.Flush().code(), kAborted);
  EXPECT_EQ(Get("x").settings.description.role, Role::kInput);
  EXPECT_EQ(Get("x").count, 2);
}

TEST_F(ReplicasTest, BothAppendToOneTensorWithoutReadingIt) {
  Exchange(Batch("x", "1"));
  ExchangeWithOther(Batch("x", "1"));
  faults_.read_count = 0;
  for (int i = 0; i < 10; ++i) {
    Exchange(Batch("x", "1"));
    ExchangeWithOther(Batch("x", "1"));
  }
  EXPECT_LE(faults_.read_count, 4);  // Each looks at the store now and then.
  EXPECT_EQ(Get("x").count, 22);
}

TEST_F(ReplicasTest, AWriterThatMovesLeavesItsUncommittedBatchesBehind) {
  TestStream old_stream = OpenAsWriter();
  ASSERT_OK(old_stream.Send(Batch("x", "1", "sequence: 1")));
  const WriterRecord moved = Must(other_->Resume("w", 1, 0, 1)).writer;
  ASSERT_EQ(std::tie(moved.epoch, moved.position), std::tuple(2, 0));
  ExchangeWithOther("writer { id: 'w' epoch: 2 }" + Batch("x", "1", "sequence: 1"));
  EXPECT_EQ(old_stream.Flush().code(), kAborted);
  EXPECT_EQ(Get("x").count, 1);
}

TEST_F(ReplicasTest, AWriterCanComeBackToAnIdleReplica) {
  TestStream old_stream = OpenAsWriter();
  EXPECT_EQ(old_stream.Send(Batch("x", "1", "sequence: 9")).code(), kAborted);
  ASSERT_OK(other_->Resume("w", 1, 0, 1));
  EXPECT_EQ(Must(core_->Resume("w", 2, 0, 1)).writer.epoch, 3);
}

TEST_F(ReplicasTest, ReadsAndNewStreamsSeeAllThatIsFlushed) {
  Exchange(Batch("x", "1"));
  ExchangeWithOther(Batch("x", "2"));
  EXPECT_EQ(Exchange(Batch("x", "3", "quantize {}")).quantized().stats().count(), 3);

  TestStream unflushed = Open();
  ASSERT_OK(unflushed.Send(Batch("x", "4")));
  ExchangeWithOther(Batch("x", "5"));
  ASSERT_OK(other_->Declare("x", {.recipe = Recipe{.bits = 3}}));
  EXPECT_EQ(Get("x").count, 5);
  ASSERT_OK(unflushed.Flush());
  const Stats stats = Must(other_->Get("x"));
  EXPECT_EQ(std::tie(stats.count, stats.recipe.bits), std::tuple(5, 3));
}

TEST_F(ReplicasTest, DeleteAndRestoreRefuseWhatIsInFlightOnAnotherReplica) {
  for (const bool restores : {true, false}) {
    Exchange(Batch("s/x", "1"));
    if (restores) ASSERT_OK(other_->CreateSnapshot("s", "v"));
    TestStream stream = Open();
    ASSERT_OK(stream.Send(kHalfABatchInScope));
    ASSERT_OK(restores ? other_->Restore("s", "v") : other_->Delete("s", true));
    ASSERT_OK(stream.Send("chunk { data: '1234' }"));
    EXPECT_TRUE(FailsWith(FromProto(stream.Replies().refusals(0)), kNotFound, "on its way"));
    if (restores) EXPECT_EQ(Get("s/x").count, 1);
  }
  EXPECT_EQ(core_->Get("s/x").status().code(), kNotFound);
}

TEST_F(ReplicasTest, ACachedNameNeitherRevivesDeletedDataNorRefusesForIt) {
  Exchange(Batch("x", "1, 2", "axis: 0") + Batch("y", "1"));
  ASSERT_OK(other_->Delete("x", false));
  ASSERT_OK(other_->Delete("y", false));
  EXPECT_EQ(Exchange(Batch("x", "1, 2, 3", "axis: 0")).refusals_size(), 0);

  TestStream stream = Open();
  ASSERT_OK(stream.Send(Batch("y", "7")));
  EXPECT_EQ(stream.Flush().code(), kAborted);
  Exchange(Batch("y", "7"));
  EXPECT_EQ(Get("y").mean, 7);
}

TEST_F(ReplicasTest, OneConflictMakesAReplicaLookAtAllItsTensorsAgain) {
  Exchange(Batch("s/a", "1") + Batch("s/b", "1"));
  ASSERT_OK(other_->Delete("s", true));
  TestStream stream = Open();
  ASSERT_OK(stream.Send(Batch("s/a", "2")));
  EXPECT_EQ(stream.Flush().code(), kAborted);
  Exchange(Batch("s/b", "2"));
  EXPECT_EQ(Get("s/b").mean, 2);
}

TEST_F(ReplicasTest, ALoadedTensorIsNotTakenForTheDeletedOneThatItWasBackedUpFrom) {
  Exchange(Batch("s/x", "1"));
  EXPECT_EQ(Get("s/x").count, 1);
  const std::string backup = directory_ / "backup";
  std::ofstream(backup) << "";
  ASSERT_OK(other_->parts().scopes.WriteBackup(backup));
  Exchange(Batch("s/x", "100"));
  ASSERT_OK(other_->Delete("s", true));
  std::vector<UnneededPiece> garbage;
  ASSERT_OK(ListUnneededPieces(core_->store(), KeyRange::Under(""), 0, garbage));
  ASSERT_OK(other_->parts().scopes.LoadBackup(backup));
  ASSERT_OK(DeleteUnneededPieces(core_->store(), garbage));  // A sweep that the load has overtaken.
  EXPECT_EQ(Get("s/x").mean, 1);
}

TEST_F(ReplicasTest, OnlyOneOfTwoMakesANameAnewOrTakesAMergeKey) {
  for (int round = 0; round < 30; ++round) {
    const std::string name = std::to_string(round);
    std::atomic<int> created = 0;
    std::atomic<int> merged = 0;
    const auto race = [&](BlockingCore* core) {
      absl::StatusOr<bool> declared = core->Declare(name, {}, false);
      if (absl::IsAborted(declared.status())) declared = core->Declare(name, {}, false);
      if (!declared.ok()) EXPECT_EQ(declared.status().code(), kAlreadyExists);
      created += declared.ok() ? 1 : 0;
      absl::StatusOr<MergeOutcome> outcome = absl::AbortedError("");
      while (absl::IsAborted(outcome.status())) outcome = core->Merge({{"s/", name}});
      merged += Must(outcome).merged ? 1 : 0;
    };
    {
      const std::jthread thread(race, other_.get());
      race(core_.get());
    }
    EXPECT_EQ(std::pair(created.load(), merged.load()), std::pair(1, 1));
  }
}

// The reference is one server on SQLite, which takes each group when it is committed.
TEST_F(ReplicasTest, WindowsEndAsOnOneServerThatTookTheBatchesInCommitOrder) {
  BlockingCore single(Must(Store::Open(directory_ / "single.db")), options_);
  const std::vector<WindowSpec> windows = {{}, WindowSpec::Last(3), WindowSpec::Decay(0.9)};
  for (const WindowSpec& window : windows) {
    for (BlockingCore* each : {&single, other_.get()})
      ASSERT_OK(each->Declare(window.ToString(), {.window = window, .keep_last = true}));
  }
  std::array streams = {Open(), OpenOther()};
  std::array<std::string, 2> pending;
  TestStream reference(Context(single));
  const auto commit = [&](size_t i) {
    ASSERT_OK(streams[i].Flush());
    ASSERT_OK(reference.Send(std::exchange(pending[i], "")));
    ASSERT_OK(reference.Flush());
  };
  std::mt19937 random(3);
  for (int n = 0; n < 600; ++n) {
    const size_t i = random() % 2;
    const std::string name = windows[random() % 3].ToString();
    const std::string step =
        random() % 4 == 0 ? "" : fmt::format("step: {}", n / 3 + random() % 12);
    const std::string batch = Batch(name, fmt::format("{}, {}", random() % 99, n), step);
    ASSERT_OK(streams[i].Send(batch));
    pending[i] += batch;
    if (random() % 9 == 0) ASSERT_OK((i == 0 ? core_ : other_)->Get(name));
    if (random() % 7 == 0) commit(i);
    if (random() % 40 == 0) ASSERT_OK((i == 0 ? core_ : other_)->Fold(name));
  }
  commit(0);
  commit(1);
  for (const WindowSpec& window : windows) {
    const std::string name = window.ToString();
    const auto bytes = [&](BlockingCore& core) {
      return ToProto(Must(core.Get(name, {{.histogram = true}}))).SerializeAsString();
    };
    EXPECT_TRUE(bytes(*core_) == bytes(single) && bytes(*other_) == bytes(single)) << name;
    EXPECT_EQ(Must(core_->Value(name)).data, Must(single.Value(name)).data);
  }
  EXPECT_GT(Get("last:3").late_count, 0);
}

}  // namespace
}  // namespace calibrant
