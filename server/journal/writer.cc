#include "server/journal/writer.h"

#include <algorithm>
#include <utility>

#include "common/name.h"

namespace calibrant {
namespace {

CommitRows::WriterChange Unchanged(const WriterRecord& stored) {
  return {.record = stored, .stored_epoch = stored.epoch, .stored_position = stored.position};
}

}  // namespace

void Writer::Adopt(const WriterRecord& stored) {
  change_ = Unchanged(stored);
  is_loaded_ = true;
  last_refused_ = stored.position;
  latest_ = nullptr;
  ++version_;
}

absl::StatusOr<bool> Writer::IsRepeat(int64_t epoch, int64_t sequence) const {
  const WriterRecord& known = record();
  if (!is_known()) return Unavailable("a commit of writer {} has failed", Printable(known.id));
  if (known.epoch == 0 || known.epoch != epoch)
    return Aborted("writer {} is not at epoch {}; call ResumeWriter", Printable(known.id), epoch);
  if (sequence < 1 || sequence > known.position + 1) {
    return Aborted("writer {} sent sequence {} where {} is next", Printable(known.id), sequence,
                   known.position + 1);
  }
  return sequence <= known.position;
}

absl::Status Writer::Resume(int64_t last_epoch, Time now) {
  WriterRecord& known = change_.record;
  if (known.epoch == 0 ? last_epoch != 0 : now - known.last_seen > kWriterLifetime)
    return NotFound("writer {} has expired, or belongs to another store", Printable(known.id));
  ++known.epoch;
  known.last_seen = now;
  return absl::OkStatus();
}

absl::Status Writer::Advance(int64_t acknowledged, const absl::Status& verdict,
                             const Limits& limits, Time now) {
  WriterRecord& known = change_.record;
  if (known.refusal_count > 0) {
    change_.acknowledged = std::max(change_.acknowledged, acknowledged);
    known.refusal_count = std::clamp<int64_t>(last_refused_ - acknowledged, 0, known.refusal_count);
  }
  if (!verdict.ok()) {
    RETURN_IF_ERROR(limits.CheckRefusals(known.refusal_count + 1));
    ++known.refusal_count;
    last_refused_ = known.position + 1;
    change_.refusals.push_back({last_refused_, Unshared(verdict)});
  }
  ++known.position;
  known.last_seen = now;
  return absl::OkStatus();
}

bool Writer::Join(const std::shared_ptr<PendingCommit>& commit) {
  ++version_;
  if (latest_ == commit) return false;
  latest_ = commit;
  return true;
}

CommitRows::WriterChange Writer::TakeChange() {
  return std::exchange(change_, Unchanged(record()));
}

}  // namespace calibrant
