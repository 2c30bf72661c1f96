#include "server/registry/writer_table.h"

#include <algorithm>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"
#include "server/registry/ticket.h"

namespace calibrant {
namespace {

CommitGroup::WriterChange Unchanged(const WriterRecord& stored) {
  return {.record = stored, .stored_epoch = stored.epoch, .stored_position = stored.position};
}

}  // namespace

absl::StatusOr<WriterRecord> WriterTable::Resume(const std::string& id, int64_t last_epoch,
                                                 Time now) {
  ASSIGN_OR_RETURN(Writer * writer, Find(id));
  if (writer == nullptr ? last_epoch != 0
                        : now - writer->change.record.last_seen > kWriterLifetime) {
    return NotFound("writer {} has expired, or belongs to another store", Printable(id));
  }
  if (writer == nullptr) writer = &writers_[id];
  WriterRecord& record = writer->change.record;
  record = {id, record.epoch + 1, record.position, now};
  writer->changed = true;
  return record;
}

absl::StatusOr<bool> WriterTable::IsRepeat(const Position& position) {
  if (position.writer_id.empty()) return false;
  ASSIGN_OR_RETURN(const Writer* const writer, Find(position.writer_id));
  if (writer == nullptr || writer->change.record.epoch != position.epoch) {
    return Aborted("writer {} is not at epoch {}; call ResumeWriter", Printable(position.writer_id),
                   position.epoch);
  }
  const int64_t reached = writer->change.record.position;
  if (position.sequence < 1 || position.sequence > reached + 1) {
    return Aborted("writer {} sent sequence {} where {} is next", Printable(position.writer_id),
                   position.sequence, reached + 1);
  }
  return position.sequence <= reached;
}

void WriterTable::Advance(const Position& position, const absl::Status& verdict, Time now) {
  if (position.writer_id.empty()) return;
  Writer& writer = writers_.at(position.writer_id);
  CommitGroup::WriterChange& change = writer.change;
  change.record.position = position.sequence;
  change.record.last_seen = now;
  change.acknowledged = std::max(change.acknowledged, position.acknowledged);
  if (!verdict.ok()) change.refusals.push_back({position.sequence, Unshared(verdict)});
  writer.changed = true;
}

std::vector<CommitGroup::WriterChange> WriterTable::TakeChanges() {
  std::vector<CommitGroup::WriterChange> changes;
  for (auto& [id, writer] : writers_) {
    if (!std::exchange(writer.changed, false)) continue;
    writer.committing = true;
    const WriterRecord record = writer.change.record;
    changes.push_back(std::exchange(writer.change, Unchanged(record)));
  }
  return changes;
}

void WriterTable::ForgetCommitted() {
  std::erase_if(writers_, [](const auto& entry) { return !entry.second.changed; });
}

absl::StatusOr<WriterTable::Writer*> WriterTable::Find(const std::string& id) {
  // One that was only looked at may since have moved on through another server.
  if (const auto found = writers_.find(id);
      found != writers_.end() && (found->second.changed || found->second.committing))
    return &found->second;
  ASSIGN_OR_RETURN(const std::optional<WriterRecord> record, store_.FindWriter(id));
  if (!record) return nullptr;
  return &(writers_[id] = {Unchanged(*record)});
}

}  // namespace calibrant
