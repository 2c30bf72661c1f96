#include "server/journal/journal.h"

#include <algorithm>
#include <utility>

namespace calibrant {
namespace {

using Phase = PendingCommit::Phase;

// More would only make the commit long for everyone who waits for it.
constexpr int64_t kMaxUncommittedBytes = 128 << 20;

// What a refusal takes beside its message.
constexpr int64_t kRefusalBytes = 128;

// The cause of a conflict may name another caller's tensor, so it is only logged.
absl::Status AsTold(const absl::Status& cause) {
  if (absl::IsUnavailable(cause) || absl::IsInternal(cause))
    return Annotate(cause, "the store could not commit");
  return Aborted("the store could not commit, and has none of the changes");
}

}  // namespace

absl::Status Journal::Append::Advance(const StreamPosition& position, const absl::Status& verdict) {
  if (position.writer == nullptr) return absl::OkStatus();
  Writer& writer = *position.writer;
  ASSIGN_OR_RETURN(const bool is_repeat, writer.IsRepeat(position.epoch, position.sequence));
  if (is_repeat) return Aborted("another stream has sent the same batch");
  RETURN_IF_ERROR(writer.Advance(position.acknowledged, verdict, journal_.options_.limits,
                                 journal_.options_.clock()));
  Join(position.writer);
  if (!verdict.ok()) CountBytes(kRefusalBytes + std::ssize(MessageOf(verdict)));
  return absl::OkStatus();
}

void Journal::Append::Join(const std::shared_ptr<Writer>& writer) {
  if (writer->Join(commit())) journal_.OpenGroup().writers.push_back(writer);
}

void Journal::Append::Add(std::shared_ptr<Delta> delta) {
  journal_.OpenGroup().deltas.push_back(std::move(delta));
}

void Journal::Append::Add(MergeMark mark) {
  journal_.OpenGroup().merges.push_back(std::move(mark));
}

void Journal::Append::Hold(std::shared_ptr<void> object) {
  journal_.OpenGroup().held.push_back(std::move(object));
}

void Journal::Append::CountBytes(int64_t bytes) { journal_.OpenGroup().bytes += bytes; }

bool Journal::Append::congested() const {
  const int64_t limit = std::min(journal_.options_.max_bytes, kMaxUncommittedBytes);
  return journal_.open_ && journal_.open_->bytes + journal_.writing_bytes_ > limit;
}

Journal::Journal(Store& store, Options options)
    : store_(store),
      options_(std::move(options)),
      health_(store, options_.limits),
      committer_(&Journal::CommitLoop, this) {}

Journal::~Journal() {
  {
    const std::lock_guard lock(mu_);
    stopping_ = true;
  }
  wake_committer_.notify_one();
  committer_.join();
}

std::shared_ptr<Writer> Journal::OpenWriter(const std::string& id) {
  const std::lock_guard lock(mu_);
  if (writers_.size() >= writers_to_prune_at_) {
    std::erase_if(writers_, [](const auto& entry) { return entry.second.expired(); });
    writers_to_prune_at_ = 2 * writers_.size() + 64;
  }
  std::weak_ptr<Writer>& known = writers_[id];
  std::shared_ptr<Writer> writer = known.lock();
  if (writer == nullptr) known = writer = std::make_shared<Writer>(id);
  return writer;
}

absl::StatusOr<bool> Journal::IsRepeat(const StreamPosition& position) {
  if (position.writer == nullptr) return false;
  Writer& writer = *position.writer;
  std::unique_lock lock(mu_);
  absl::StatusOr<bool> is_repeat = writer.IsRepeat(position.epoch, position.sequence);
  if (is_repeat.ok()) return is_repeat;
  // It may not be loaded yet, or have moved on through another server.
  RETURN_IF_ERROR(Load(writer, /*even_if_known=*/store_.shared(), lock));
  return writer.IsRepeat(position.epoch, position.sequence);
}

absl::StatusOr<AfterCommit<Journal::Resumed>> Journal::Resume(const std::string& writer_id,
                                                              int64_t last_epoch,
                                                              int64_t acknowledged,
                                                              int max_refusals) {
  const std::shared_ptr<Writer> writer = OpenWriter(writer_id);
  Append append(*this);
  RETURN_IF_ERROR(Load(*writer, /*even_if_known=*/true, append.lock_));
  RETURN_IF_ERROR(writer->Resume(last_epoch, options_.clock()));
  append.Join(writer);
  AfterCommit<Resumed> resumed = {
      append.commit(), [=, this, record = writer->record()]() -> absl::StatusOr<Resumed> {
        if (record.refusal_count == 0) return Resumed{record};
        ASSIGN_OR_RETURN(auto refusals,
                         ListRefusals(store_, record.id, acknowledged, max_refusals));
        return Resumed{record, std::move(refusals)};
      }};
  append.lock_.unlock();
  CommitNow();
  return resumed;
}

absl::Status Journal::Load(Writer& writer, bool even_if_known, std::unique_lock<std::mutex>& lock) {
  while (!writer.is_pending() && (std::exchange(even_if_known, false) || !writer.is_known())) {
    const int64_t version = writer.version();
    const std::string id = writer.record().id;
    lock.unlock();
    const absl::StatusOr<WriterRecord> stored = FindWriter(store_, id);
    lock.lock();
    RETURN_IF_ERROR(stored.status());
    if (writer.version() == version) writer.Adopt(*stored);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<PendingCommit>> Journal::CommitCovering(
    const StreamPosition& position) {
  const std::lock_guard lock(mu_);
  if (position.writer != nullptr) {
    ASSIGN_OR_RETURN(const bool is_repeat,
                     position.writer->IsRepeat(position.epoch, position.sequence));
    if (!is_repeat) return Unavailable("the commit of the batch that this repeats has failed");
  }
  return Latest();
}

std::shared_ptr<PendingCommit> Journal::Latest() {
  if (latest_ != nullptr) return latest_;
  latest_ = std::make_shared<PendingCommit>();
  latest_->phase_ = Phase::kStored;
  latest_->Announce(absl::OkStatus());
  return latest_;
}

void Journal::CommitNow() {
  const std::lock_guard lock(mu_);
  if (open_ && !std::exchange(commits_now_, true)) wake_committer_.notify_one();
}

void Journal::Flush() {
  std::unique_lock lock(mu_);
  const std::shared_ptr<PendingCommit> latest = Latest();
  lock.unlock();
  CommitNow();
  latest->Wait().IgnoreError();
}

std::vector<std::shared_ptr<StoredIdentity>> Journal::TakeDueFolds() {
  const std::lock_guard lock(mu_);
  return std::exchange(due_folds_, {});
}

EditGroup& Journal::OpenGroup() {
  if (open_) return *open_;
  latest_ = open_.emplace().commit;
  wake_committer_.notify_one();
  return *open_;
}

void Journal::CommitLoop() {
  std::unique_lock lock(mu_);
  auto next_check = std::chrono::steady_clock::now() + options_.check_period;
  while (open_ || !stopping_) {
    if (wake_committer_.wait_until(lock, next_check, [&] { return open_ || stopping_; })) {
      wake_committer_.wait_for(lock, options_.commit_delay,
                               [&] { return commits_now_ || stopping_; });
      const bool has_tensors = open_ && !open_->deltas.empty();
      if (open_) CommitOpenGroup(lock);
      if (has_tensors) next_check = std::chrono::steady_clock::now() + options_.check_period;
    }
    if (stopping_ || std::chrono::steady_clock::now() < next_check) continue;
    lock.unlock();
    health_.CheckWhileIdle();
    lock.lock();
    next_check = std::chrono::steady_clock::now() + options_.check_period;
  }
}

void Journal::CommitOpenGroup(std::unique_lock<std::mutex>& lock) {
  std::optional<EditGroup> group = std::exchange(open_, std::nullopt);
  group->commit->phase_ = Phase::kWriting;
  commits_now_ = false;
  writing_bytes_ = group->bytes;
  std::vector<CommitRows::WriterChange> writers;
  for (const auto& writer : group->writers) writers.push_back(writer->TakeChange());
  lock.unlock();

  const auto start = std::chrono::steady_clock::now();
  health_.BeginCommit();
  const absl::StatusOr<int64_t> number =
      CommitGroup(store_, *group, std::move(writers), options_.clock());
  health_.EndCommit(number.status(), !group->deltas.empty());
  if (absl::IsAborted(number.status())) last_conflict_ = std::chrono::steady_clock::now();
  if (options_.on_commit)
    options_.on_commit(number.status(), std::chrono::steady_clock::now() - start);
  std::vector<std::shared_ptr<StoredIdentity>> due;
  for (const auto& delta : group->deltas) {
    if (delta->identity->IsDueForFold() && !delta->identity->awaits_fold.exchange(true))
      due.push_back(delta->identity);
  }

  lock.lock();
  due_folds_.insert(due_folds_.end(), due.begin(), due.end());
  writing_bytes_ = 0;
  group->commit->number_ = number.value_or(0);
  group->commit->phase_ = number.ok() ? Phase::kStored : Phase::kLost;
  std::optional<EditGroup> on_top;
  if (!number.ok()) {
    on_top = std::exchange(open_, std::nullopt);
    if (on_top) on_top->commit->phase_ = Phase::kLost;
    latest_ = nullptr;
    commits_now_ = false;
  }
  lock.unlock();

  const absl::Status outcome = number.ok() ? absl::OkStatus() : AsTold(number.status());
  for (std::optional<EditGroup>* each : {&group, &on_top}) {
    if (*each) (*each)->commit->Announce(outcome);
    each->reset();  // Which frees its summaries, outside the lock.
  }
  lock.lock();
}

}  // namespace calibrant
