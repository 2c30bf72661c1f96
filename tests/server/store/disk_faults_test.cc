// The SQLite store on a disk that loses power, or fills up.
#include "common/protos.h"
#include "tests/server/core_fixture.h"
#include "tests/support/faulty_disk.h"

namespace calibrant {
namespace {

class DiskFaultsTest : public CoreTest {
 protected:
  void TearDown() override { core_.reset(); }

  void Mount(bool ignore_syncs = false) {
    core_.reset();
    disk_.emplace(ignore_syncs);
    location_ = directory_ / "faulty.db";
    Restart();
  }

  // Batch n holds the value n % 200, for one of five names.
  static std::string Numbered(int64_t n) {
    return Batch(std::to_string(n % 5), std::to_string(n % 200), fmt::format("sequence: {}", n));
  }

  // Sends on from where the writer stands until a commit fails. Returns how far it is durable.
  int64_t WriteUntilItFails(std::mt19937& random) {
    TestStream stream = OpenAsWriter();
    FaultyDisk::LosePowerAfter(static_cast<int64_t>(random() % 1500));
    int64_t durable = resumed_.writer.position;
    for (int64_t n = durable + 1; stream.Send(Numbered(n)).ok(); ++n) {
      if (random() % 4 != 0) continue;
      if (!stream.Flush().ok()) break;
      durable = stream.Replies().durable_sequence();
      if (random() % 2 == 0) core_->Fold(std::to_string(n % 5)).IgnoreError();
      if (random() % 8 == 0) core_->CreateSnapshot("", "v").IgnoreError();
      if (random() % 8 == 0) core_->DeleteSnapshot("", "v").IgnoreError();
      core_->SweepSome().IgnoreError();
    }
    core_.reset();
    FaultyDisk::RestorePower(random);
    return durable;
  }

  void ExpectEachCountedOnce(int64_t last) {
    for (int name = 0; name < std::min<int64_t>(last - 4, 5); ++name) {
      std::map<float, double> counts;
      for (int64_t n = name == 0 ? 5 : name; n <= last; n += 5)
        ++counts[static_cast<float>(n % 200)];
      const Bins bins = *Must(core_->Get(std::to_string(name), {{.histogram = true}})).histogram;
      std::map<float, double> found;
      for (size_t i = 0; i < bins.values.size(); ++i) found[bins.values[i]] = bins.counts[i];
      ASSERT_EQ(found, counts);
    }
  }

  std::optional<FaultyDisk> disk_;
};

TEST_F(DiskFaultsTest, PowerLossTakesNothingThatWasAcknowledgedAndSplitsNoCommit) {
  Mount();
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    const int64_t durable = WriteUntilItFails(random);
    Restart();
    OpenAsWriter();
    ASSERT_GE(resumed_.writer.position, durable) << "round " << round;
    ExpectEachCountedOnce(resumed_.writer.position);
    if (round % 10 == 0) Restart();  // Which checkpoints.
  }
  EXPECT_GT(resumed_.writer.position, 1000);
}

// So the test above would notice a store that did not sync.
TEST_F(DiskFaultsTest, PowerLossDoesTakeWhatWasNotSynced) {
  Mount(/*ignore_syncs=*/true);
  std::mt19937 random(1);
  const int64_t durable = WriteUntilItFails(random);
  ASSERT_GT(durable, 0);
  const auto store = Store::Open(location_);
  const auto writer = store.ok() ? FindWriter(**store, "w") : store.status();
  EXPECT_TRUE(!writer.ok() || writer->position < durable);
}

TEST_F(DiskFaultsTest, AFullDiskFailsCommitsWhileReadsWorkAndTheResendCountsOnce) {
  Mount();
  TestStream stream = OpenAsWriter();
  for (int n = 1; n <= 10; ++n) ASSERT_OK(stream.Send(Numbered(n)));
  ASSERT_OK(stream.Flush());

  FaultyDisk::SetFull(true);
  for (int n = 11; n <= 20; ++n) ASSERT_OK(stream.Send(Numbered(n)));
  EXPECT_EQ(Must(core_->ListKeys("", "", 9)).size(), 5);
  EXPECT_TRUE(FailsWith(stream.Flush(), kUnavailable, "disk is full"));
  ExpectEachCountedOnce(10);

  FaultyDisk::SetFull(false);
  TestStream again = OpenAsWriter();
  for (int n = 6; n <= 20; ++n) ASSERT_OK(again.Send(Numbered(n)));
  ASSERT_OK(again.Flush());
  Restart();
  ExpectEachCountedOnce(20);
}

TEST_F(DiskFaultsTest, NearAFullDiskWritesMustWaitWhileReadsAndDeletesWork) {
  Exchange(Batch("s/x", "1") + Batch("s/y", "1"));
  ASSERT_OK(core_->CreateSnapshot("s", "v"));
  options_.limits.min_free_bytes = int64_t{1} << 60;
  Restart();
  for (const absl::Status& status :
       {Open().Send(Batch("s/x", "2")), core_->Declare("z", {}).status(), core_->Merge({}).status(),
        core_->CreateSnapshot("s", "w").status(), core_->parts().journal.health().status()}) {
    EXPECT_TRUE(FailsWith(status, kUnavailable, "--min-free-bytes"));
  }
  EXPECT_EQ(Exchange(Batch("s/x", "2", "quantize { update: false }")).quantized().stats().count(),
            1);
  EXPECT_OK(core_->DeleteSnapshot("s", "v"));
  EXPECT_EQ(Must(core_->Delete("s/y", false)), 1);
  EXPECT_EQ(Get("s/x").count, 1);
}

}  // namespace
}  // namespace calibrant
