#include "server/store/store.h"

#include <fstream>
#include <sstream>

#include "tests/support/scratch_directory.h"
#include "tests/support/stores.h"

namespace calibrant {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::UnorderedElementsAre;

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

  absl::Status Commit(CommitGroup group) { return store_->Commit(group); }

  void AddNames(const std::vector<std::string>& names, Time time = {}) {
    CommitGroup group = {.time = time};
    for (const std::string& name : names) group.tensors.push_back({{0, name}, {{{0, "row"}}}});
    ASSERT_OK(Commit(group));
  }

  StoredTensor Load(std::string_view key, int64_t snapshot = kCurrent) {
    return Must(store_->LoadTensor(snapshot, key)).value();
  }

  std::vector<std::string> Keys() { return Must(store_->ListKeys(kCurrent, "", "", 9)); }

  std::string Backup() {
    std::string path = directory_ / fmt::format("backup{}", ++count_);
    std::ofstream(path) << "";
    EXPECT_OK(store_->WriteBackup(path));
    return path;
  }

  ScratchDirectory directory_;
  const Time now_ = std::chrono::system_clock::now();
  int count_ = 0;
  std::string location_;
  std::unique_ptr<Store> store_;
};

INSTANTIATE_FOR_EVERY_STORE(StoreTest);

TEST_P(StoreTest, KeepsAllOfAName) {
  const Settings settings = {.axis = -1,
                             .window = WindowSpec::Decay(0.9),
                             .histogram = HistogramMode::kChannel,
                             .valid_range = ValidRange{-1, 2},
                             .keep_last = true,
                             .recipe = Recipe{.bits = 4}};
  const Tensor kept = {DType::kUint8, {1, 2}, {std::byte{0}, std::byte{9}}};
  ASSERT_OK(Commit({.tensors = {{{0, "a'b/\\c?1:0", settings, 2, 41, 3},
                                 {{{-1, "tail"}, {5, {"\0x", 2}}}},
                                 std::make_shared<Tensor>(kept)}}}));
  Reopen();

  const auto [record, rows] = Load("a'b/\\c?1");
  EXPECT_EQ(std::tie(record.name, record.channel_count, record.late_count, record.version),
            std::tuple("a'b/\\c?1:0", 2, 3, 1));
  EXPECT_EQ(record.last_step, 41);
  EXPECT_TRUE(record.settings == settings);
  EXPECT_THAT(rows, UnorderedElementsAre(Field(&Window::Row::data, "tail"),
                                         Field(&Window::Row::data, std::string("\0x", 2))));
  EXPECT_EQ(Must(store_->LoadKept(record.id)).value().data, kept.data);
  EXPECT_THAT(Must(store_->LoadTensor(kCurrent, "a'b/\\c?1", record)).value().rows, IsEmpty());

  ASSERT_OK(Commit({.tensors = {{record, {.rows = {{6, "new"}}, .oldest_step = 6}}}}));
  EXPECT_THAT(Must(store_->LoadTensor(kCurrent, "a'b/\\c?1", record)).value().rows,
              UnorderedElementsAre(Field(&Window::Row::step, -1), Field(&Window::Row::step, 6)));
}

TEST_P(StoreTest, ListsAndDeletesByPrefixNotByPattern) {
  AddNames({"run1", "run1/a", "run1/é", "run10/x", "run_/y", "Run1/z"});
  EXPECT_THAT(Must(store_->ListKeys(kCurrent, "run1/", "", 9)), ElementsAre("run1/a", "run1/é"));
  EXPECT_THAT(Must(store_->ListKeys(kCurrent, "", "run1/a", 2)), ElementsAre("run1/é", "run10/x"));
  EXPECT_EQ(Must(store_->Delete("run_", "run_/")), 1);
  EXPECT_EQ(store_->Delete("run10", "").status().code(), kNotFound);
  EXPECT_EQ(Must(store_->Delete("run1", "run1/")), 3);
  EXPECT_THAT(Keys(), ElementsAre("Run1/z", "run10/x"));
}

TEST_P(StoreTest, CommitsThousandsOfNamesAtOnce) {
  std::vector<std::string> names(3000);
  for (size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("s/{:04}", i);
  AddNames(names);
  EXPECT_EQ(Must(store_->ListKeys(kCurrent, "s/", "", Store::kNoLimit)), names);
  EXPECT_EQ(Must(store_->CreateSnapshot("s/", "v", {})).snapshot.tensor_count, 3000);
}

TEST_P(StoreTest, NeverGivesAnIdAgain) {
  AddNames({"a", "b"});
  const int64_t id = Load("b").record.id;
  ASSERT_EQ(Must(store_->Delete("b", "")), 1);
  Reopen();
  AddNames({"b"});
  EXPECT_GT(Load("b").record.id, id);
}

TEST_P(StoreTest, AStaleEpochOrPositionFailsTheWholeGroup) {
  ASSERT_OK(Commit({.writers = {{.record = {"w", 2, 7}}}}));
  for (const auto& [epoch, position] : {std::pair(0, 0), std::pair(1, 7), std::pair(2, 6)}) {
    EXPECT_TRUE(
        FailsWith(Commit({.tensors = {{{0, "a"}}}, .writers = {{{"w", 3, 9}, epoch, position}}}),
                  kAborted, "writer"));
  }
  EXPECT_THAT(Keys(), IsEmpty());
  EXPECT_EQ(Must(store_->FindWriter("w")).value().position, 7);
  EXPECT_OK(Commit({.writers = {{{"w", 3, 9}, 2, 7}}}));
}

TEST_P(StoreTest, TakesAMergeKeyOrRequestOnce) {
  ASSERT_OK(Commit({.merges = {{"s/", "key", "request"}}}));
  EXPECT_EQ(Must(store_->FindMerge({"s/", "key", "request"})), MergeRepeat::kRequest);
  EXPECT_EQ(Must(store_->FindMerge({"s/", "key", "other"})), MergeRepeat::kKey);
  EXPECT_EQ(Must(store_->FindMerge({"t/", "key", ""})), MergeRepeat::kNone);
  EXPECT_EQ(Commit({.merges = {{"s/", "key", "other"}}}).code(), kAborted);
  EXPECT_EQ(Commit({.merges = {{"s/", "", "request"}}}).code(), kAborted);
}

TEST_P(StoreTest, ASourcesTotalsAddUpAndCannotOverflow) {
  for (int i = 0; i < 9; ++i) ASSERT_OK(Commit({.sources = {{"s/", "{}", {1, kMaxTotal, 2}}}}));
  const SourceTotals totals = Must(store_->AllSources()).at(0).totals;
  EXPECT_EQ(std::tie(totals.batch_count, totals.value_count, totals.non_finite_count),
            std::tuple(9, kMaxTotal, 18));
}

TEST_P(StoreTest, ASnapshotCoversTheScopesInsideItAndGoesWithItsScope) {
  AddNames({"é/a", "é/b/c", "f"});
  const int64_t id = Must(store_->CreateSnapshot("é/", "v", {})).id;
  EXPECT_EQ(Must(store_->FindSnapshot("é/b/c", "v")), id);
  EXPECT_EQ(Must(store_->FindSnapshot("f", "v")), std::nullopt);
  EXPECT_TRUE(FailsWith(store_->CreateSnapshot("", "v", {}), kAlreadyExists, "scope 'é'"));
  AddNames({"é/b/newer"});
  EXPECT_EQ(Must(store_->Restore(id, "é/b/", {})), 1);
  EXPECT_THAT(Keys(), ElementsAre("f", "é/a", "é/b/c"));
  EXPECT_THAT(Load("é/b/c").rows, ElementsAre(Field(&Window::Row::data, "row")));
  ASSERT_OK(store_->Delete("é", "é/"));
  EXPECT_EQ(Must(store_->CountSnapshots()), 0);
  EXPECT_THAT(Must(store_->ListKeys(id, "", "", 9)), IsEmpty());
}

TEST_P(StoreTest, AScopeIsIdleOnlyIfAllItsNamesAre) {
  const Time start = std::chrono::system_clock::now();
  AddNames({"busy/old", "idle/a", "idle/b/c", "unscoped"}, start);
  AddNames({"busy/new"}, start + std::chrono::hours(2));
  EXPECT_THAT(Must(store_->DeleteScopesIdleSince(start + std::chrono::hours(1))),
              ElementsAre("idle/"));
  EXPECT_THAT(Keys(), ElementsAre("busy/new", "busy/old", "unscoped"));
}

TEST_P(StoreTest, ABackupHoldsEveryTable) {
  AddNames({"deleted", "s/a"});
  ASSERT_OK(store_->Delete("deleted", ""));
  const Tensor kept = {DType::kUint8, {1}, {std::byte{9}}};
  ASSERT_OK(Commit({.tensors = {{{0, "s/kept"}, {}, std::make_shared<Tensor>(kept)}},
                    .writers = {{.record = {"w", 2, 7}, .refusals = {{6, NotFound("no")}}}},
                    .merges = {{"s/", "key", "request"}}}));
  ASSERT_OK(store_->CreateSnapshot("s/", "v", {}));
  const std::string backup = Backup();
  EXPECT_TRUE(FailsWith(store_->LoadBackup(backup, now_), kAlreadyExists, "not empty"));

  StartAnew();
  ASSERT_OK(Commit({.writers = {{.record = {"w", 5, 9}, .refusals = {{8, NotFound("later")}}}}}));
  EXPECT_EQ(Must(store_->LoadBackup(backup, now_)), 2);
  EXPECT_THAT(Must(store_->DeleteScopesIdleSince(now_ - std::chrono::hours(1))), IsEmpty());
  EXPECT_THAT(Must(store_->ListRefusals("w", 7, 9)), IsEmpty());
  EXPECT_EQ(Must(store_->FindWriter("w")).value().position, 7);
  EXPECT_EQ(Must(store_->ListRefusals("w", 0, 9)).at(0).status, NotFound("no"));
  EXPECT_EQ(Must(store_->FindMerge({"", "", "request"})), MergeRepeat::kRequest);
  for (int pass = 0; pass < 2; ++pass) {
    EXPECT_THAT(Load("s/a").rows, ElementsAre(Field(&Window::Row::data, "row")));
    EXPECT_EQ(Load("s/a").record.last_step, std::nullopt);
    EXPECT_EQ(Must(store_->LoadKept(Load("s/kept").record.id)).value().data, kept.data);
    EXPECT_EQ(Must(store_->FindMerge({"s/", "key"})), MergeRepeat::kKey);
    ASSERT_OK(store_->Restore(Must(store_->FindSnapshot("s/", "v")).value(), "s/", {}));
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
    return store_->LoadBackup(backup, now_);
  };
  EXPECT_TRUE(FailsWith(load(good, "UPDATE tensors SET name = 's/b'"), kDataLoss, "checksum"));
  EXPECT_TRUE(FailsWith(load(good, "DELETE FROM summaries"), kDataLoss, "checksum"));
  EXPECT_TRUE(FailsWith(load(good, "PRAGMA user_version = 2"), kUnimplemented, "version 2"));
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
  RunSql(location_, set_version + "2");
  const std::string before = ContentsOf(location_);
  EXPECT_TRUE(FailsWith(Store::Open(location_), kUnimplemented, "schema version 2"));
  EXPECT_TRUE(ContentsOf(location_) == before);
  RunSql(location_, set_version + "1");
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
