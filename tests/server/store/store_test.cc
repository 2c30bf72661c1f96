#include "server/store/store.h"

#include <fstream>
#include <sstream>

#include "server/store/backup.h"
#include "server/store/commit.h"
#include "server/store/scope_rows.h"
#include "server/store/snapshot_rows.h"
#include "server/store/sweep_rows.h"
#include "server/store/tensor_rows.h"
#include "tests/support/scratch_directory.h"
#include "tests/support/stores.h"

namespace calibrant {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

std::string ContentsOf(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

class StoreTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "Postgres") {
      SKIP_WITHOUT_POSTGRES();
    }
    StartAnew();
  }

  void StartAnew() {
    location_ = GetParam() == "Postgres" ? NewPostgresLocation()
                                         : directory_ / fmt::format("new/{}/store.db", ++count_);
    Reopen();
  }

  void Reopen() {
    store_.reset();
    store_ = Must(Store::Open(location_));
  }

  absl::Status Commit(const CommitRows& rows) { return calibrant::Commit(*store_, rows).status(); }

  static NewPiece PieceOf(const std::vector<std::string>& blocks,
                          PieceKind kind = PieceKind::kDelta) {
    NewPiece piece = {{kind, NewToken(), "head"}};
    for (const std::string& block : blocks) piece.AddBlock(block);
    return piece;
  }

  static CommitRows::TensorChange Creating(const std::string& key) {
    return {key, NewToken(), /*creates=*/true, 0, {PieceOf({"row"})}};
  }

  void AddNames(const std::vector<std::string>& keys, Time time = {}) {
    CommitRows rows = {.time = time};
    for (const std::string& key : keys) rows.tensors.push_back(Creating(key));
    ASSERT_OK(Commit(rows));
  }

  StoredTensor Load(std::string_view key) {
    return Must(FindTensor(*store_, kCurrent, key)).value();
  }

  std::vector<std::string> Blocks(const std::vector<Piece>& pieces) {
    std::vector<std::string> blocks;
    const BlockSource next = BlocksOf(*store_, pieces);
    for (auto block = next(); block.ok(); block = next()) blocks.push_back(*block);
    return blocks;
  }

  std::vector<std::string> Keys(int64_t snapshot = kCurrent) {
    return Must(ListKeys(*store_, snapshot, "", "", 9));
  }

  int64_t Restore(int64_t snapshot, std::string_view prefix) {
    Restoration restoration(*store_, snapshot, prefix, [&] { return now_; });
    const int64_t count = Must(restoration.Stage(absl::OkStatus));
    EXPECT_OK(restoration.Publish());
    return count;
  }

  std::string Backup() {
    std::string path = directory_ / fmt::format("backup{}", ++count_);
    std::ofstream(path) << "";
    EXPECT_OK(WriteBackup(*store_, path));
    return path;
  }

  ScratchDirectory directory_;
  const Time now_ = std::chrono::system_clock::now();
  int count_ = 0;
  std::string location_;
  std::unique_ptr<Store> store_;
};

INSTANTIATE_FOR_EVERY_STORE(StoreTest);

TEST_P(StoreTest, KeepsAnyBytesOfATensorInOrder) {
  const std::string key = "a'b/\\c?1";
  const std::string odd("\0'\xFF\\x", 5);
  CommitRows::TensorChange change = Creating(key);
  change.pieces = {PieceOf({odd, "", std::string(3 << 20, 'x')}),
                   PieceOf({"kept"}, PieceKind::kKept)};
  change.pieces[0].piece.head = odd;
  ASSERT_OK(Commit({.tensors = {change}}));
  ASSERT_OK(Commit({.tensors = {{key, change.id, false, std::nullopt, {PieceOf({"next"})}}}}));
  Reopen();

  const StoredTensor stored = Load(key);
  EXPECT_EQ(stored.pieces.at(0).head, odd);
  EXPECT_EQ(stored.number(), stored.shaped + 1);
  EXPECT_TRUE(Blocks(stored.pieces) ==
              std::vector<std::string>({odd, "", std::string(3 << 20, 'x'), "next"}));
  EXPECT_THAT(Blocks(stored.kept), ElementsAre("kept"));
}

TEST_P(StoreTest, ListsAndDeletesByPrefixNotByPattern) {
  AddNames({"run1", "run1/a", "run1/é", "run10/x", "run_/y", "Run1/z"});
  EXPECT_THAT(Must(ListKeys(*store_, kCurrent, "run1/", "", 9)), ElementsAre("run1/a", "run1/é"));
  EXPECT_THAT(Must(ListKeys(*store_, kCurrent, "", "run1/a", 2)), ElementsAre("run1/é", "run10/x"));
  EXPECT_EQ(Must(DeleteTensors(*store_, "run_", "run_/")), 1);
  EXPECT_EQ(DeleteTensors(*store_, "run10", "").status().code(), kNotFound);
  EXPECT_EQ(Must(DeleteTensors(*store_, "run1", "run1/")), 3);
  EXPECT_THAT(Keys(), ElementsAre("Run1/z", "run10/x"));
}

TEST_P(StoreTest, CommitsThousandsOfNamesAtOnce) {
  std::vector<std::string> names(3000);
  for (size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("s/{:04}", i);
  AddNames(names);
  EXPECT_EQ(Must(ListKeys(*store_, kCurrent, "s/", "", kNoLimit)), names);
  EXPECT_EQ(Must(InsertSnapshot(*store_, "s/", "v", {})).snapshot.tensor_count, 3000);
}

TEST_P(StoreTest, TakesNoPieceForATensorThatIsNotAsExpected) {
  AddNames({"a"});
  const StoredTensor a = Load("a");
  const auto append = [&](std::optional<int64_t> shaped) {
    return Commit({.tensors = {{"a", a.id, false, shaped, {PieceOf({"more"})}}}}).code();
  };
  EXPECT_EQ(Commit({.tensors = {Creating("a")}}).code(), kAborted);
  EXPECT_EQ(append(a.shaped), absl::StatusCode::kOk);
  EXPECT_EQ(append(a.shaped), kAborted);
  ASSERT_EQ(Must(DeleteTensors(*store_, "a", "")), 1);
  AddNames({"a"});
  EXPECT_EQ(append(std::nullopt), kAborted);
  EXPECT_THAT(Blocks(Load("a").pieces), ElementsAre("row"));
}

TEST_P(StoreTest, ARestoreFailsIfItsSnapshotOrItsStagedRowsHaveGone) {
  AddNames({"s/a"});
  const int64_t id = Must(InsertSnapshot(*store_, "s/", "v", {})).id;
  AddNames({"s/b"});
  for (const bool is_given_up : {true, false}) {
    Restoration restoration(*store_, id, "s/", [&] { return now_; });
    ASSERT_OK(restoration.Stage(absl::OkStatus));
    if (!is_given_up) ASSERT_OK(RemoveSnapshot(*store_, "s/", "v"));
    while (Must(SweepSome(*store_, now_ + std::chrono::hours(is_given_up ? 1 : 0)))) {
    }
    EXPECT_EQ(restoration.Publish().code(), kAborted);
    EXPECT_THAT(Keys(), ElementsAre("s/a", "s/b"));
  }
}

TEST_P(StoreTest, ForgetsTheLeastRecentlySeenWritersAndSourcesPastTheirLimits) {
  for (int i = 0; i < 5; ++i) {
    const Time seen = now_ + std::chrono::seconds(i);
    ASSERT_OK(Commit({.writers = {{.record = {std::to_string(i), 1, 0, seen}}},
                      .sources = {{"s/", std::to_string(i), {1, 1, 0, seen}}}}));
  }
  ASSERT_OK(ForgetExcessClients(*store_, /*max_writers=*/3, /*max_sources=*/1));
  EXPECT_EQ(Must(FindWriter(*store_, "1")).epoch, 0);
  EXPECT_EQ(Must(FindWriter(*store_, "2")).epoch, 1);
  EXPECT_THAT(Must(ListSources(*store_, 9)),
              ElementsAre(testing::Field(&SourceRecord::labels, "4")));
}

TEST_P(StoreTest, AStaleEpochOrPositionFailsTheWholeGroup) {
  ASSERT_OK(Commit({.writers = {{.record = {"w", 2, 7}}}}));
  for (const auto& [epoch, position] : {std::pair(0, 0), std::pair(1, 7), std::pair(2, 6)}) {
    EXPECT_EQ(
        Commit({.tensors = {Creating("a")}, .writers = {{{"w", 3, 9}, epoch, position}}}).code(),
        kAborted);
  }
  EXPECT_THAT(Keys(), IsEmpty());
  EXPECT_EQ(Must(FindWriter(*store_, "w")).position, 7);
  EXPECT_OK(Commit({.writers = {{{"w", 3, 9}, 2, 7}}}));
}

TEST_P(StoreTest, TakesAMergeKeyOrRequestOnce) {
  ASSERT_OK(Commit({.merges = {{"s/", "key", "request"}}}));
  EXPECT_EQ(Must(FindMerge(*store_, {"s/", "key", "request"})), MergeRepeat::kRequest);
  EXPECT_EQ(Must(FindMerge(*store_, {"s/", "key", "other"})), MergeRepeat::kKey);
  EXPECT_EQ(Must(FindMerge(*store_, {"t/", "key", ""})), MergeRepeat::kNone);
  EXPECT_EQ(Commit({.merges = {{"s/", "key", "other"}}}).code(), kAborted);
  EXPECT_EQ(Commit({.merges = {{"s/", "", "request"}}}).code(), kAborted);
}

TEST_P(StoreTest, ASourcesTotalsAddUpAndCannotOverflow) {
  for (int i = 0; i < 9; ++i) ASSERT_OK(Commit({.sources = {{"s/", "{}", {1, kMaxTotal, 2}}}}));
  const SourceTotals totals = Must(ListSources(*store_, 9)).at(0).totals;
  EXPECT_EQ(std::tie(totals.batch_count, totals.value_count, totals.non_finite_count),
            std::tuple(9, kMaxTotal, 18));
}

TEST_P(StoreTest, ASnapshotCoversTheScopesInsideItAndGoesWithItsScope) {
  AddNames({"é/a", "é/b/c", "f"});
  const int64_t id = Must(InsertSnapshot(*store_, "é/", "v", {})).id;
  EXPECT_EQ(Must(FindSnapshot(*store_, "é/b/c", "v")), id);
  EXPECT_EQ(FindSnapshot(*store_, "f", "v").status().code(), kNotFound);
  EXPECT_TRUE(FailsWith(InsertSnapshot(*store_, "", "v", {}), kAlreadyExists, "scope 'é'"));
  AddNames({"é/b/newer"});
  EXPECT_EQ(Restore(id, "é/b/"), 1);
  EXPECT_THAT(Keys(), ElementsAre("f", "é/a", "é/b/c"));
  EXPECT_THAT(Blocks(Load("é/b/c").pieces), ElementsAre("row"));
  ASSERT_OK(DeleteTensors(*store_, "é", "é/"));
  EXPECT_EQ(Must(CountSnapshots(*store_)), 0);
  EXPECT_THAT(Keys(id), IsEmpty());
}

TEST_P(StoreTest, AScopeIsIdleOnlyIfAllItsNamesAre) {
  const Time start = std::chrono::system_clock::now();
  AddNames({"busy/old", "idle/a", "idle/b/c", "unscoped"}, start);
  AddNames({"busy/new"}, start + std::chrono::hours(2));
  EXPECT_THAT(Must(ListIdleScopes(*store_, start + std::chrono::hours(1))), ElementsAre("idle/"));
  for (const char* prefix : {"busy/", "idle/"})
    ASSERT_OK(DeleteScopeIfIdle(*store_, prefix, start + std::chrono::hours(1)));
  EXPECT_THAT(Keys(), ElementsAre("busy/new", "busy/old", "unscoped"));
}

TEST_P(StoreTest, ABackupHoldsEveryTable) {
  AddNames({"deleted", "s/a"});
  ASSERT_OK(DeleteTensors(*store_, "deleted", ""));
  ASSERT_OK(Commit({.tensors = {Creating("s/b")},
                    .writers = {{.record = {"w", 2, 7}, .refusals = {{6, NotFound("no")}}}},
                    .merges = {{"s/", "key", "request"}}}));
  ASSERT_OK(InsertSnapshot(*store_, "s/", "v", {}));
  const std::string backup = Backup();
  EXPECT_TRUE(FailsWith(LoadBackup(*store_, backup, now_), kAlreadyExists, "not empty"));

  StartAnew();
  ASSERT_OK(Commit({.writers = {{.record = {"w", 5, 9}, .refusals = {{8, NotFound("later")}}}}}));
  EXPECT_EQ(Must(LoadBackup(*store_, backup, now_)), 2);
  EXPECT_THAT(Must(ListIdleScopes(*store_, now_ - std::chrono::hours(1))), IsEmpty());
  EXPECT_THAT(Must(ListRefusals(*store_, "w", 7, 9)), IsEmpty());
  EXPECT_EQ(Must(FindWriter(*store_, "w")).position, 7);
  EXPECT_EQ(Must(ListRefusals(*store_, "w", 0, 9)).at(0).status, NotFound("no"));
  EXPECT_EQ(Must(FindMerge(*store_, {"", "", "request"})), MergeRepeat::kRequest);
  for (int pass = 0; pass < 2; ++pass) {
    EXPECT_THAT(Keys(), ElementsAre("s/a", "s/b"));
    EXPECT_THAT(Blocks(Load("s/a").pieces), ElementsAre("row"));
    EXPECT_EQ(Must(FindMerge(*store_, {"s/", "key"})), MergeRepeat::kKey);
    ASSERT_EQ(Restore(Must(FindSnapshot(*store_, "s/", "v")), "s/"), 2);
  }
}

TEST_P(StoreTest, ABackupThatIsDamagedOrNewerLoadsNothing) {
  AddNames({"s/a"});
  const std::string backup = Backup();
  const std::string good = ContentsOf(backup);
  StartAnew();
  const auto load = [&](const std::string& bytes, const std::string& sql = "") {
    std::ofstream(backup) << bytes;
    if (!sql.empty()) RunSql(backup, sql);
    return LoadBackup(*store_, backup, now_);
  };
  EXPECT_TRUE(FailsWith(load(good, "UPDATE entries SET key = 's/b'"), kDataLoss, "checksum"));
  EXPECT_TRUE(FailsWith(load(good, "DELETE FROM blocks"), kDataLoss, "checksum"));
  EXPECT_TRUE(FailsWith(load(good, "PRAGMA user_version = 3"), kUnimplemented, "version 3"));
  EXPECT_TRUE(FailsWith(load(good, "DROP TABLE backup"), kInvalidArgument, "not a backup"));
  EXPECT_TRUE(FailsWith(load(""), kInvalidArgument, "not a Calibrant store"));
  EXPECT_EQ(load(good.substr(0, good.size() / 2)).status().code(), kDataLoss);
  EXPECT_THAT(Keys(), IsEmpty());
  EXPECT_OK(load(good));
}

TEST_P(StoreTest, ANewerVersionIsLeftUntouched) {
  AddNames({"a"});
  store_.reset();
  const std::string set_version = GetParam() == "Postgres"
                                      ? "UPDATE calibrant SET schema_version = "
                                      : "PRAGMA user_version = ";
  RunSql(location_, set_version + "3");
  const std::string before = ContentsOf(location_);
  EXPECT_TRUE(FailsWith(Store::Open(location_), kUnimplemented, "schema version 3"));
  EXPECT_TRUE(ContentsOf(location_) == before);
  RunSql(location_, set_version + "2");
  Reopen();
  EXPECT_THAT(Keys(), ElementsAre("a"));
}

TEST(SqliteStoreTest, ServesOneServerAtATimeAndLeavesOtherFilesAlone) {
  const ScratchDirectory directory;
  const std::string path = directory / "store.db";
  {
    const auto store = Must(Store::Open(path));
    EXPECT_TRUE(FailsWith(Store::Open(path), kUnavailable, "another server"));
  }
  const auto expect_untouched = [&](absl::StatusCode code, std::string_view text) {
    const std::string before = ContentsOf(path);
    EXPECT_TRUE(FailsWith(Store::Open(path), code, text));
    EXPECT_TRUE(ContentsOf(path) == before);
  };
  RunSql(path, "PRAGMA application_id = 0");
  expect_untouched(kInvalidArgument, "not a Calibrant store");
  std::ofstream(path) << std::string(5000, 'x');
  expect_untouched(kDataLoss, "store.db");
}

// None of these is connected to: the last is only described, and the others are refused.
TEST(PostgresStoreTest, NoMessageHoldsThePassword) {
  for (const char* url : {"postgresql://u:secret%zz@127.0.0.1/d", "mysql://u:secret@127.0.0.1/d",
                          "postgresql://u:a@secret@127.0.0.1/d", "postgresql:/u:secret@127.0.0.1/d",
                          "host=127.0.0.1 password=secret"}) {
    const absl::Status status = Store::Open(url).status();
    EXPECT_EQ(status.code(), kInvalidArgument);
    EXPECT_THAT(status.ToString(), Not(HasSubstr("secret")));
  }
  EXPECT_EQ(Store::Describe("postgresql://u:secret@db:5/d?password=secret"), "postgresql://db:5/d");
}

}  // namespace
}  // namespace calibrant
