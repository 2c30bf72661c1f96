// Where the state survives.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/store/records.h"
#include "server/store/sql_connection.h"

namespace calibrant {

// One connection writes, and another reads. Thread-safe. Reads see every finished commit, of any
// server, and never wait for one that is running. Names are looked up by KeyOf. A fault that may
// pass is Unavailable, and damaged data is DataLoss.
class Store {
 public:
  static constexpr int kNoLimit = std::numeric_limits<int>::max();

  // `location` is a SQLite file or a postgresql:// URL. Errors name it.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const std::string& location);

  // The location without any password.
  static std::string Describe(const std::string& location);

  Store(std::unique_ptr<SqlConnection> writer, std::unique_ptr<SqlConnection> reader);
  Store(Store&&) = default;
  virtual ~Store() = default;

  // The same store on connections of its own, for a reader that should hold no other up.
  absl::StatusOr<std::unique_ptr<Store>> Another();

  // Whether other servers may change it.
  bool shared() const { return shared_; }

  // After OK the whole group survives power loss, and its records have their new ids and versions.
  // Aborted means that it conflicts with what another server has stored, and that none of it was
  // stored. After any other error, all or none was.
  virtual absl::Status Commit(CommitGroup& group);

  // The next six are atomic and durable. Those that copy names give them new ids.

  // Deletes the name with `key`, and if `prefix` is not empty the names, and the scopes' snapshots
  // and merge keys, that begin with it. Returns how many names there were, or NotFound if there was
  // nothing.
  absl::StatusOr<int64_t> Delete(std::string_view key, std::string_view prefix);

  // Likewise for each top-level scope that has had no write since then. Returns their prefixes.
  absl::StatusOr<std::vector<std::string>> DeleteScopesIdleSince(Time time);

  // Copies the names that begin with `prefix`. NotFound if there are none, and a conflict if a
  // scope around or inside it has the tag.
  absl::StatusOr<SnapshotRecord> CreateSnapshot(std::string_view prefix, std::string_view tag,
                                                Time now);
  absl::Status DeleteSnapshot(std::string_view prefix, std::string_view tag);

  // Replaces the names that begin with `prefix` by the snapshot's, and counts those. NotFound, with
  // no change, if it has none.
  absl::StatusOr<int64_t> Restore(int64_t snapshot_id, std::string_view prefix, Time now);

  // Fills a store without names or snapshots from a backup, and counts the names. They count as
  // written `now`.
  absl::StatusOr<int64_t> LoadBackup(const std::string& path, Time now);

  // Writes one moment's state into an empty file, and holds no commit up.
  absl::Status WriteBackup(const std::string& path);

  // The id of the snapshot with `tag` whose scope holds `key`, or none.
  absl::StatusOr<std::optional<int64_t>> FindSnapshot(std::string_view key, std::string_view tag);
  absl::StatusOr<std::vector<SnapshotRecord>> ListSnapshots(std::string_view prefix,
                                                            int64_t after_id, int limit);

  // The rows are left out if the store has `known`'s id and version.
  absl::StatusOr<std::optional<StoredTensor>> LoadTensor(int64_t snapshot_id, std::string_view key,
                                                         const TensorRecord& known = {});

  // The current name's id, or 0.
  absl::StatusOr<int64_t> FindTensorId(std::string_view key);
  absl::StatusOr<std::optional<Tensor>> LoadKept(int64_t id);

  // In byte order, the first `limit` keys after `after` that begin with `prefix`.
  absl::StatusOr<std::vector<std::string>> ListKeys(int64_t snapshot_id, std::string_view prefix,
                                                    std::string_view after, int limit);

  // Likewise for all current names.
  absl::StatusOr<std::vector<TensorVersion>> ListVersions(std::string_view after, int limit);

  absl::StatusOr<std::vector<SnapshotRecord>> AllSnapshots();  // Newest first.
  absl::StatusOr<std::vector<SourceRecord>> AllSources();

  absl::StatusOr<MergeRepeat> FindMerge(const MergeMark& mark);

  absl::StatusOr<std::optional<WriterRecord>> FindWriter(std::string_view id);

  // In order, the writer's first `limit` refusals after the position `after`.
  absl::StatusOr<std::vector<RefusedBatch>> ListRefusals(std::string_view writer_id, int64_t after,
                                                         int limit);

  absl::StatusOr<int64_t> CountNames();
  absl::StatusOr<int64_t> CountSnapshots();
  absl::StatusOr<std::optional<int64_t>> FreeBytes();

 private:
  // A connection, for as long as the result lives.
  class Lane {
   public:
    struct Turn {
      SqlConnection* operator->() const { return &db; }
      std::unique_lock<std::mutex> lock;
      SqlConnection& db;
    };

    explicit Lane(std::unique_ptr<SqlConnection> db) : db_(std::move(db)) {}
    Turn Take() { return {std::unique_lock(*mu_), *db_}; }

   private:
    std::unique_ptr<std::mutex> mu_ = std::make_unique<std::mutex>();
    std::unique_ptr<SqlConnection> db_;
  };

  template <typename T>
  absl::StatusOr<T> Exclusively(const std::function<absl::StatusOr<T>(SqlConnection&)>& body) {
    const Lane::Turn turn = writer_.Take();
    absl::StatusOr<T> result;
    RETURN_IF_ERROR(turn->InTransaction(SqlConnection::Access::kExclusive,
                                        [&] { return (result = body(turn.db)).status(); }));
    return result;
  }

  bool shared_;
  Lane writer_;
  Lane reader_;
};

}  // namespace calibrant
