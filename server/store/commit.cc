// The store's group commit.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <map>
#include <utility>

#include "common/chunks.h"
#include "common/name.h"
#include "common/protos.h"
#include "server/store/store.h"
#include "server/store/tensor_loader.h"

namespace calibrant {
namespace {

using Row = SqlConnection::Row;
using TensorChange = CommitGroup::TensorChange;

// Locks the names' rows, and creates those that are missing. Changes that were made on an older
// version are then made again.
absl::Status Claim(SqlConnection& db, std::vector<TensorChange>& changes) {
  struct Found {
    int64_t id;
    int64_t version;  // 0 for a row that this has created.
  };
  std::vector<Found> found(changes.size());
  for (size_t i = 0; i < changes.size(); ++i) {
    const TensorRecord& record = changes[i].record;
    found[i] = {record.id, record.version};
    if (record.id != 0 && !db.shared()) continue;
    const std::string_view key = KeyOf(record.name);
    RETURN_IF_ERROR(
        db.Post("INSERT INTO tensors (snapshot_id, key, name, top_prefix, settings, channel_count, "
                "late_count, version, write_time) VALUES (0, ?1, ?2, ?3, '', 0, 0, 0, 0) "
                "ON CONFLICT (snapshot_id, key) DO UPDATE SET version = tensors.version "
                "RETURNING id, version",
                {key, record.name, TopPrefixOf(key)}, [&claimed = found[i]](const Row& row) {
                  claimed = {row.Int(0), row.Int(1)};
                }));
  }
  RETURN_IF_ERROR(db.Flush());

  std::map<size_t, TensorLoader> behind;
  for (size_t i = 0; i < changes.size(); ++i) {
    TensorRecord& record = changes[i].record;
    if (record.id != 0 && record.id != found[i].id)
      return Aborted("{}: another server has deleted or restored it", TensorLabel(record.name));
    record.id = found[i].id;
    if (record.version != found[i].version) behind.try_emplace(i);
  }
  for (auto& [i, loader] : behind)
    RETURN_IF_ERROR(loader.Post(db, kCurrent, KeyOf(changes[i].record.name), {}));
  RETURN_IF_ERROR(db.Flush());
  for (auto& [i, loader] : behind) {
    const std::string label = TensorLabel(changes[i].record.name);
    ASSIGN_OR_RETURN(std::optional<StoredTensor> stored, Annotate(loader.Finish(), label));
    const auto redo = std::exchange(changes[i].redo, nullptr);
    if (!stored || !redo) return Aborted("{}: another server has changed it", label);
    RETURN_IF_ERROR(Annotate(redo(*std::move(stored), changes[i]), label));
  }
  return absl::OkStatus();
}

absl::Status Write(SqlConnection& db, TensorChange& change, Time now) {
  TensorRecord& record = change.record;
  RETURN_IF_ERROR(db.Post(
      "UPDATE tensors SET settings = ?2, channel_count = ?3, last_step = ?4, late_count = ?5, "
      "version = ?6, write_time = ?7 WHERE id = ?1",
      {record.id, AsBlob(ToProto(record.settings).SerializeAsString()), record.channel_count,
       record.last_step, record.late_count, ++record.version, Seconds(now)}));
  if (change.window.oldest_step > 0) {
    RETURN_IF_ERROR(
        db.Post("DELETE FROM summaries WHERE tensor_id = ?1 AND step >= 0 AND step < ?2",
                {record.id, change.window.oldest_step}));
  }
  for (const Window::Row& row : change.window.rows) {
    RETURN_IF_ERROR(
        db.Post("INSERT INTO summaries VALUES (?1, ?2, ?3) "
                "ON CONFLICT (tensor_id, step) DO UPDATE SET data = ?3",
                {record.id, row.step, AsBlob(row.data)}));
  }
  if (!change.kept) return absl::OkStatus();
  const std::string head = TensorHead(change.kept->dtype, change.kept->shape).SerializeAsString();
  return db.Post(
      "INSERT INTO kept_batches VALUES (?1, ?2, ?3) "
      "ON CONFLICT (tensor_id) DO UPDATE SET head = ?2, data = ?3",
      {record.id, AsBlob(head), change.kept->data});
}

// Moves the writers on and marks the merges, unless another server has got there first.
absl::Status Advance(SqlConnection& db, const CommitGroup& group) {
  int64_t missing = 0;
  const auto expect_row = [&](const char* sql, SqlConnection::Values parameters) {
    ++missing;
    return db.Post(sql, parameters, [&](const Row&) { --missing; });
  };
  for (const CommitGroup::WriterChange& change : group.writers) {
    const auto& [id, epoch, position, last_seen] = change.record;
    if (change.stored_epoch == 0) {
      RETURN_IF_ERROR(expect_row(
          "INSERT INTO writers VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING RETURNING 1",
          {id, epoch, position, Seconds(last_seen)}));
      continue;
    }
    RETURN_IF_ERROR(expect_row(
        "UPDATE writers SET epoch = ?2, position = ?3, last_seen = ?4 "
        "WHERE id = ?1 AND epoch = ?5 AND position = ?6 RETURNING 1",
        {id, epoch, position, Seconds(last_seen), change.stored_epoch, change.stored_position}));
  }
  RETURN_IF_ERROR(db.Flush());
  if (missing > 0) return Aborted("a writer has moved on through another server");

  for (const MergeMark& mark : group.merges) {
    if (!mark.key.empty()) {
      RETURN_IF_ERROR(
          expect_row("INSERT INTO merge_keys VALUES (0, ?1, ?2) ON CONFLICT DO NOTHING RETURNING 1",
                     {mark.prefix, mark.key}));
    }
    if (mark.request_id.empty()) continue;
    RETURN_IF_ERROR(
        expect_row("INSERT INTO merge_requests VALUES (?1, ?2) ON CONFLICT DO NOTHING RETURNING 1",
                   {mark.request_id, Seconds(group.time)}));
  }
  RETURN_IF_ERROR(db.Flush());
  return missing > 0 ? Aborted("another server has taken the same merge") : absl::OkStatus();
}

absl::Status WriteRefusals(SqlConnection& db, const CommitGroup::WriterChange& change) {
  for (const auto& [sequence, status] : change.refusals) {
    RETURN_IF_ERROR(db.Post("INSERT INTO refusals VALUES (?1, ?2, ?3, ?4)",
                            {change.record.id, sequence, status.raw_code(), MessageOf(status)}));
  }
  return db.Post("DELETE FROM refusals WHERE writer_id = ?1 AND sequence <= ?2",
                 {change.record.id, change.acknowledged});
}

absl::Status Write(SqlConnection& db, const SourceRecord& source) {
  const auto hash = static_cast<int64_t>(XXH64(source.labels.data(), source.labels.size(), 0));
  const SourceTotals& added = source.totals;
  return db.Post(
      "INSERT INTO sources VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) "
      "ON CONFLICT (top_prefix, labels_hash) DO UPDATE SET batch_count = sources.batch_count + ?4, "
      "value_count = sources.value_count + CASE WHEN sources.value_count < ?8 THEN ?5 ELSE 0 END, "
      "non_finite_count = sources.non_finite_count + "
      "CASE WHEN sources.non_finite_count < ?8 THEN ?6 ELSE 0 END, "
      "last_seen = ?7",
      {source.top_prefix, source.labels, hash, added.batch_count, added.value_count,
       added.non_finite_count, Seconds(added.last_seen), kMaxTotal});
}

absl::Status Expire(SqlConnection& db, Time now) {
  RETURN_IF_ERROR(
      db.Post("DELETE FROM sources WHERE last_seen < ?1", {Seconds(now - kSourceLifetime)}));
  RETURN_IF_ERROR(
      db.Post("DELETE FROM writers WHERE last_seen < ?1", {Seconds(now - kWriterLifetime)}));
  return db.Post("DELETE FROM merge_requests WHERE time < ?1",
                 {Seconds(now - kMergeRequestLifetime)});
}

}  // namespace

absl::Status Store::Commit(CommitGroup& group) {
  const Lane::Turn turn = writer_.Take();
  SqlConnection& db = turn.db;
  return db.InTransaction(SqlConnection::Access::kWrite, [&] {
    RETURN_IF_ERROR(Advance(db, group));
    RETURN_IF_ERROR(Claim(db, group.tensors));
    for (TensorChange& change : group.tensors) RETURN_IF_ERROR(Write(db, change, group.time));
    for (const auto& change : group.writers) RETURN_IF_ERROR(WriteRefusals(db, change));
    for (const SourceRecord& source : group.sources) RETURN_IF_ERROR(Write(db, source));
    return group.expire ? Expire(db, group.time) : absl::OkStatus();
  });
}

}  // namespace calibrant
