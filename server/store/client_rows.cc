#include "server/store/client_rows.h"

#include <span>
#include <tuple>
#include <utility>

namespace calibrant {
namespace {

using Row = SqlConnection::Row;

// Rows are chosen by a read, which may scan a table, and deleted by their keys in short writes.
constexpr int64_t kRowsToChoose = 16'384;
constexpr size_t kRowsToDelete = 256;

constexpr const char* kDeleteWriter = "DELETE FROM positions WHERE id = ?1 AND last_seen = ?2";
constexpr const char* kDeleteSource =
    "DELETE FROM sources WHERE top_prefix = ?1 AND labels_hash = ?2";

// `choose` gives a text and a number for each row, and `remove` takes those. Counts the rows.
absl::StatusOr<int64_t> DeleteChosen(Store& store, const char* choose,
                                     SqlConnection::Values parameters, const char* remove) {
  std::vector<std::pair<std::string, int64_t>> keys;
  RETURN_IF_ERROR(store.Read(choose, parameters,
                             [&](const Row& row) { keys.emplace_back(row.Text(0), row.Int(1)); }));
  for (size_t first = 0; first < keys.size(); first += kRowsToDelete) {
    RETURN_IF_ERROR(store.Write(Store::Durability::kUnsynced, [&](SqlConnection& db) {
      for (size_t i = first; i < std::min(first + kRowsToDelete, keys.size()); ++i)
        RETURN_IF_ERROR(db.Post(remove, {keys[i].first, keys[i].second}));
      return absl::OkStatus();
    }));
  }
  return std::ssize(keys);
}

absl::Status DeleteOlder(Store& store, const char* choose, Time time, const char* remove) {
  for (int64_t count = kRowsToChoose; count == kRowsToChoose;) {
    ASSIGN_OR_RETURN(count, DeleteChosen(store, choose, {Seconds(time), kRowsToChoose}, remove));
  }
  return absl::OkStatus();
}

absl::Status DeleteOldest(Store& store, const char* count, int64_t limit, const char* choose,
                          const char* remove) {
  ASSIGN_OR_RETURN(int64_t excess, store.ReadInt(count));
  for (excess -= limit; excess > 0; excess -= kRowsToChoose) {
    RETURN_IF_ERROR(
        DeleteChosen(store, choose, {std::min(excess, kRowsToChoose)}, remove).status());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<WriterRecord> FindWriter(Store& store, const std::string& id) {
  WriterRecord record = {id};
  RETURN_IF_ERROR(store.Read(
      "SELECT epoch, position, last_seen, (SELECT count(*) FROM refusals WHERE writer_id = ?1) "
      "FROM positions WHERE id = ?1",
      {id}, [&](const Row& row) {
        record = {id, row.Int(0), row.Int(1), TimeOf(row.Int(2)), row.Int(3)};
      }));
  return record;
}

absl::StatusOr<std::vector<RefusedBatch>> ListRefusals(Store& store, std::string_view writer_id,
                                                       int64_t after, int limit) {
  std::vector<RefusedBatch> refusals;
  RETURN_IF_ERROR(store.Read(
      "SELECT sequence, code, message FROM refusals WHERE writer_id = ?1 AND sequence > ?2 "
      "ORDER BY sequence LIMIT ?3",
      {writer_id, after, limit}, [&](const Row& row) {
        refusals.push_back({row.Int(0), {static_cast<absl::StatusCode>(row.Int(1)), row.Text(2)}});
      }));
  return refusals;
}

// One statement, or a merge that is stored in between could show its key and not its request.
absl::StatusOr<MergeRepeat> FindMerge(Store& store, const MergeMark& mark) {
  MergeRepeat repeat = MergeRepeat::kNone;
  RETURN_IF_ERROR(store.Read(
      "SELECT (SELECT count(*) FROM merge_requests WHERE id = ?1), "
      "(SELECT count(*) FROM lifetimes WHERE kind = 1 AND key = ?2 AND born <= ?3 AND died > ?3)",
      {mark.request_id, MergeEntryKey(mark.prefix, mark.key), kCurrent}, [&](const Row& row) {
        if (row.Int(1) > 0) repeat = MergeRepeat::kKey;
        if (row.Int(0) > 0) repeat = MergeRepeat::kRequest;
      }));
  return repeat;
}

absl::StatusOr<std::vector<SourceRecord>> ListSources(Store& store, int64_t limit) {
  std::vector<SourceRecord> records;
  RETURN_IF_ERROR(store.Read(
      "SELECT top_prefix, labels, batch_count, value_count, non_finite_count, last_seen "
      "FROM sources ORDER BY last_seen DESC LIMIT ?1",
      {limit}, [&](const Row& row) {
        records.push_back(
            {row.Text(0), row.Text(1), {row.Int(2), row.Int(3), row.Int(4), TimeOf(row.Int(5))}});
      }));
  std::ranges::sort(
      records, {}, [](const SourceRecord& each) { return std::tie(each.top_prefix, each.labels); });
  return records;
}

absl::Status ForgetExpiredClients(Store& store, Time now) {
  RETURN_IF_ERROR(DeleteOlder(
      store, "SELECT top_prefix, labels_hash FROM sources WHERE last_seen < ?1 LIMIT ?2",
      now - kSourceLifetime, kDeleteSource));
  RETURN_IF_ERROR(DeleteOlder(store,
                              "SELECT id, last_seen FROM positions WHERE last_seen < ?1 LIMIT ?2",
                              now - kWriterLifetime, kDeleteWriter));
  return DeleteOlder(store, "SELECT id, time FROM merge_requests WHERE time < ?1 LIMIT ?2",
                     now - kMergeRequestLifetime,
                     "DELETE FROM merge_requests WHERE id = ?1 AND time = ?2");
}

absl::Status ForgetExcessClients(Store& store, int64_t max_writers, int64_t max_sources) {
  RETURN_IF_ERROR(DeleteOldest(store, "SELECT count(*) FROM positions", max_writers,
                               "SELECT id, last_seen FROM positions ORDER BY last_seen LIMIT ?1",
                               kDeleteWriter));
  return DeleteOldest(store, "SELECT count(*) FROM sources", max_sources,
                      "SELECT top_prefix, labels_hash FROM sources ORDER BY last_seen LIMIT ?1",
                      kDeleteSource);
}

}  // namespace calibrant
