#include "server/store/sqlite_store.h"

#include <fstream>
#include <sstream>

#include "server/store/sqlite_connection.h"
#include "tests/support/scratch_directory.h"
#include "tests/support/status_matchers.h"

namespace calibrant {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;

class SqliteStoreTest : public testing::Test {
 protected:
  void Reopen() {
    store_.reset();
    store_ = Must(OpenSqliteStore(path_));
  }

  void AddNames(const std::vector<std::string>& names) {
    CommitGroup group;
    int64_t id = Must(store_->LastTensorId());
    for (const std::string& name : names) group.tensors.push_back({{++id, name}, {{{0, "row"}}}});
    ASSERT_OK(store_->Commit(group));
  }

  std::string Contents() const {
    return (std::ostringstream() << std::ifstream(path_).rdbuf()).str();
  }

  void ExpectRefusedAndUntouched(absl::StatusCode code, std::string_view text) {
    const std::string before = Contents();
    EXPECT_TRUE(FailsWith(OpenSqliteStore(path_), code, text));
    EXPECT_TRUE(Contents() == before);
  }

  ScratchDirectory directory_;
  std::string path_ = directory_ / "new/folder/store.db";
  std::unique_ptr<Store> store_ = Must(OpenSqliteStore(path_));
};

TEST_F(SqliteStoreTest, KeepsAllOfAName) {
  const Settings settings = {.axis = -1,
                             .window = WindowSpec::Decay(0.9),
                             .histogram = HistogramMode::kChannel,
                             .valid_range = ValidRange{-1, 2},
                             .keep_last = true,
                             .recipe = Recipe{.bits = 4}};
  const Tensor kept = {DType::kUint8, {1, 2}, {std::byte{0}, std::byte{9}}};
  ASSERT_OK(store_->Commit(
      {.tensors = {
           {{7, "a'b/c:0", settings, 2, 41, 3}, {{{-1, "tail"}, {5, {"\0x", 2}}}}, kept}}}));
  Reopen();

  const TensorRecord record = Must(store_->FindTensor(kCurrent, "a'b/c")).value();
  EXPECT_EQ(std::tie(record.id, record.name, record.channel_count, record.late_count),
            std::tuple(7, "a'b/c:0", 2, 3));
  EXPECT_EQ(record.last_step, 41);
  EXPECT_TRUE(record.settings == settings);
  EXPECT_THAT(Must(store_->LoadWindow(7)),
              ElementsAre(Field(&Window::Row::data, "tail"),
                          Field(&Window::Row::data, std::string("\0x", 2))));
  EXPECT_EQ(Must(store_->LoadKept(7)).value().data, kept.data);

  ASSERT_OK(store_->Commit({.tensors = {{record, {.rows = {{6, "new"}}, .oldest_step = 6}}}}));
  EXPECT_THAT(Must(store_->LoadWindow(7)),
              ElementsAre(Field(&Window::Row::step, -1), Field(&Window::Row::step, 6)));
}

TEST_F(SqliteStoreTest, ListsAndDeletesByPrefixNotByPattern) {
  AddNames({"run1", "run1/a", "run1/é", "run10/x", "run_/y", "Run1/z"});
  EXPECT_THAT(Must(store_->ListKeys(kCurrent, "run1/", "", 9)), ElementsAre("run1/a", "run1/é"));
  EXPECT_THAT(Must(store_->ListKeys(kCurrent, "", "run1/a", 2)), ElementsAre("run1/é", "run10/x"));
  EXPECT_EQ(Must(store_->Delete("run_", "run_/")), 1);
  EXPECT_EQ(store_->Delete("run10", "").status().code(), kNotFound);
  EXPECT_EQ(Must(store_->Delete("run1", "run1/")), 3);
  EXPECT_THAT(Must(store_->ListKeys(kCurrent, "", "", 9)), ElementsAre("Run1/z", "run10/x"));
  EXPECT_THAT(Must(store_->LoadWindow(2)), IsEmpty());
}

TEST_F(SqliteStoreTest, RemembersTheIdsOfDeletedNames) {
  AddNames({"a", "b"});
  ASSERT_EQ(Must(store_->Delete("b", "")), 1);
  Reopen();
  EXPECT_EQ(Must(store_->LastTensorId()), 2);
}

TEST_F(SqliteStoreTest, AStaleEpochFailsTheWholeGroup) {
  ASSERT_OK(store_->Commit({.writers = {{.record = {"w", 2}}}}));
  EXPECT_TRUE(FailsWith(store_->Commit({.tensors = {{{1, "a"}}},
                                        .writers = {{.record = {"w", 1, 5}, .stored_epoch = 1}}}),
                        kAborted, "epoch 2"));
  EXPECT_FALSE(Must(store_->FindTensor(kCurrent, "a")).has_value());
  EXPECT_EQ(Must(store_->FindWriter("w")).value().position, 0);
}

TEST_F(SqliteStoreTest, ServesOneServerAtATime) {
  EXPECT_TRUE(FailsWith(OpenSqliteStore(path_), kUnavailable, "another server"));
}

TEST_F(SqliteStoreTest, LeavesOtherFilesAlone) {
  store_.reset();
  ASSERT_OK(Must(SqliteConnection::Open(path_))->RunScript("PRAGMA user_version = 2"));
  ExpectRefusedAndUntouched(kUnimplemented, "schema version 2");
  ASSERT_OK(Must(SqliteConnection::Open(path_))->RunScript("PRAGMA application_id = 0"));
  ExpectRefusedAndUntouched(kInvalidArgument, "not a Calibrant store");
  std::ofstream(path_) << std::string(5000, 'x');
  ExpectRefusedAndUntouched(kDataLoss, "store.db");
}

}  // namespace
}  // namespace calibrant
