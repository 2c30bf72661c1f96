// The registry's changes, and their commits.
#include "server/registry/registry.h"

#include <algorithm>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

// Of a declaration whose commit meets another server's.
constexpr int kMaxTries = 3;

// While the disk has room, it is looked at this often.
constexpr std::chrono::milliseconds kRoomCheckTime(100);

std::shared_ptr<Ticket> ResolvedTicket() {
  auto ticket = std::make_shared<Ticket>();
  ticket->Resolve(absl::OkStatus());
  return ticket;
}

}  // namespace

Registry::Registry(std::unique_ptr<Store> store, Options options)
    : options_(std::move(options)),
      store_(std::move(store)),
      tensors_(*store_, options_.limits, options_.cache_bytes),
      writers_(*store_),
      latest_(ResolvedTicket()),
      committer_(&Registry::CommitLoop, this) {}

Registry::~Registry() {
  {
    const std::lock_guard lock(mu_);
    stopping_ = true;
  }
  wake_committer_.notify_one();
  committer_.join();
}

absl::StatusOr<Admission> Registry::Admit(const BatchHeader& header) {
  const Freshness wanted = Freshness::For(header);
  const std::unique_lock lock = LockFor(header.name, wanted);
  if (header.observe) RETURN_IF_ERROR(CheckRoom());
  return tensors_.Admit(header, wanted);
}

absl::StatusOr<Registry::Receipt> Registry::Apply(const Position& position,
                                                  const BatchHeader& header,
                                                  const Admission& admission,
                                                  std::optional<Observation> observation) {
  const Freshness wanted = Freshness::For(header);
  const std::unique_lock lock = LockFor(header.name, wanted);
  ASSIGN_OR_RETURN(const bool repeat, writers_.IsRepeat(position));
  if (repeat && !header.quantize) return Conclude(position, repeat, Effect());
  if (repeat) observation.reset();
  absl::StatusOr<Effect> effect =
      tensors_.Apply(header, admission, std::move(observation), wanted, options_.clock());
  if (!effect.ok()) effect = Annotate(effect.status(), TensorLabel(header.name));
  if (effect.ok() && header.observe && !repeat) NoteChange();
  return Conclude(position, repeat, std::move(effect));
}

absl::StatusOr<Registry::Receipt> Registry::Refuse(const Position& position,
                                                   const absl::Status& reason) {
  const std::lock_guard lock(mu_);
  ASSIGN_OR_RETURN(const bool repeat, writers_.IsRepeat(position));
  return Conclude(position, repeat, reason);
}

absl::StatusOr<Registry::Receipt> Registry::Conclude(const Position& position, bool repeat,
                                                     absl::StatusOr<Effect> effect) {
  if (absl::IsUnavailable(effect.status())) return effect.status();  // No fault of the batch.
  if (!repeat && !position.writer_id.empty()) {
    writers_.Advance(position, effect.status(), options_.clock());
    NoteChange();
  }
  return Receipt{std::move(effect), latest_, tensors_.congested()};
}

void Registry::Hurry() {
  const std::lock_guard lock(mu_);
  hurry_ = group_open_;
  if (hurry_) wake_committer_.notify_one();
}

absl::StatusOr<bool> Registry::Declare(const std::string& name, const Settings& settings,
                                       std::optional<bool> reuse) {
  const std::string label = TensorLabel(name);
  RETURN_IF_ERROR(Annotate(ValidateName(name), label));
  for (int tries = 1;; ++tries) {
    std::unique_lock lock(mu_);
    RETURN_IF_ERROR(Annotate(CheckRoom(), label));
    ASSIGN_OR_RETURN(const bool created,
                     Annotate(tensors_.Declare(name, settings, reuse, options_.clock()), label));
    NoteChange();
    const absl::Status status = Sync(lock);
    if (status.ok()) return created;
    if (!absl::IsAborted(status) || tries == kMaxTries) return status;
  }
}

absl::StatusOr<MergeOutcome> Registry::Merge(MergePlan plan) {
  std::unique_lock lock(mu_);
  ASSIGN_OR_RETURN(const MergeRepeat repeat, FindMerge(plan.mark));
  MergeOutcome outcome = {.merged = true};
  if (repeat != MergeRepeat::kRequest) {
    ASSIGN_OR_RETURN(outcome, ApplyMerge(std::move(plan), repeat == MergeRepeat::kKey));
  }
  // A repeat waits too: the merge that it repeats may yet be lost.
  RETURN_IF_ERROR(Sync(lock));
  return outcome;
}

absl::StatusOr<MergeOutcome> Registry::ApplyMerge(MergePlan plan, bool scope_has_key) {
  const auto has_key = [&](const MergeMark& mark) -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const MergeRepeat repeat, FindMerge(mark));
    return repeat == MergeRepeat::kKey;
  };
  const bool is_empty = plan.parts.empty();
  ASSIGN_OR_RETURN(std::vector<MergeMark> marks, DropRepeatedParts(plan, scope_has_key, has_key));
  MergeOutcome outcome = {.merged = is_empty ? !scope_has_key : !plan.parts.empty()};
  if (!outcome.merged) return outcome;
  RETURN_IF_ERROR(CheckRoom());
  ASSIGN_OR_RETURN(outcome.late_names, tensors_.Merge(plan.step, std::move(plan.parts),
                                                      {plan.labels, options_.clock()}));
  merges_.insert(merges_.end(), marks.begin(), marks.end());
  merges_.push_back({.request_id = plan.mark.request_id});
  NoteChange();
  return outcome;
}

absl::StatusOr<MergeRepeat> Registry::FindMerge(const MergeMark& mark) {
  for (const MergeMark& earlier : merges_) {
    if (!mark.request_id.empty() && mark.request_id == earlier.request_id)
      return MergeRepeat::kRequest;
    if (!mark.key.empty() && mark.key == earlier.key && mark.prefix == earlier.prefix)
      return MergeRepeat::kKey;
  }
  return store_->FindMerge(mark);
}

absl::StatusOr<Registry::Resumed> Registry::Resume(const std::string& writer_id, int64_t last_epoch,
                                                   int64_t acknowledged, int max_refusals) {
  std::unique_lock lock(mu_);
  ASSIGN_OR_RETURN(WriterRecord writer, writers_.Resume(writer_id, last_epoch, options_.clock()));
  NoteChange();
  RETURN_IF_ERROR(Sync(lock));
  ASSIGN_OR_RETURN(auto refusals, store_->ListRefusals(writer_id, acknowledged, max_refusals));
  return Resumed{std::move(writer), std::move(refusals)};
}

absl::Status Registry::Exclusively(const std::function<absl::Status()>& change) {
  const std::lock_guard commit_lock(commit_mu_);
  const std::lock_guard lock(mu_);
  CommitOpenGroup(nullptr);  // If that fails, as on a full disk, a delete may still work.
  absl::Status status = change();
  return absl::IsUnavailable(status) ? DropUncommitted(status) : status;
}

std::unique_lock<std::mutex> Registry::LockFor(const std::string& name, Freshness wanted) {
  std::unique_lock lock(mu_);
  committed_.wait(lock, [&] { return !tensors_.AwaitsCommit(name, wanted); });
  return lock;
}

absl::Status Registry::CheckRoom() {
  const auto now = Freshness::Clock::now();
  if (now < next_room_check_) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<int64_t> bytes, store_->FreeBytes());
  if (bytes) RETURN_IF_ERROR(options_.limits.CheckFree(*bytes));
  next_room_check_ = now + kRoomCheckTime;
  return absl::OkStatus();
}

void Registry::AwaitCommits() {
  std::unique_lock lock(mu_);
  Sync(lock).IgnoreError();
}

absl::Status Registry::Sync(std::unique_lock<std::mutex>& lock) {
  const auto ticket = latest_;
  lock.unlock();
  Hurry();
  return ticket->Wait();
}

void Registry::NoteChange() {
  if (std::exchange(group_open_, true)) return;
  latest_ = std::make_shared<Ticket>();
  wake_committer_.notify_one();
}

void Registry::CommitLoop() {
  for (bool last = false; !last;) {
    std::unique_lock lock(mu_);
    wake_committer_.wait(lock, [&] { return group_open_ || stopping_; });
    wake_committer_.wait_for(lock, options_.commit_delay, [&] { return hurry_ || stopping_; });
    last = stopping_;
    lock.unlock();
    const std::lock_guard commit_lock(commit_mu_);
    lock.lock();
    CommitOpenGroup(&lock);
  }
}

void Registry::CommitOpenGroup(std::unique_lock<std::mutex>* lock) {
  if (!std::exchange(group_open_, false)) return;
  hurry_ = false;
  const auto ticket = latest_;
  CommitGroup group = {tensors_.BeginCommit(), writers_.TakeChanges(), merges_,
                       tensors_.TakeSources(), options_.clock()};
  std::ranges::sort(group.merges);
  group.expire = group.time >= next_expiry_;
  if (group.expire) next_expiry_ = group.time + std::chrono::hours(1);

  if (lock != nullptr) lock->unlock();
  const auto start = std::chrono::steady_clock::now();
  absl::Status status = store_->Commit(group);
  if (options_.on_commit) options_.on_commit(status, std::chrono::steady_clock::now() - start);
  if (lock != nullptr) lock->lock();

  if (status.ok()) {
    tensors_.EndCommit(group.tensors);
    writers_.ForgetCommitted();
    merges_.erase(merges_.begin(), merges_.begin() + std::ssize(group.merges));
  } else {
    status = DropUncommitted(status);
  }
  cache_bytes_ = tensors_.bytes();
  ticket->Resolve(status);
  committed_.notify_all();
}

// Later changes were made on top of the lost ones, so they go too. The cause may name another
// caller's tensor, so a conflict's is only logged.
absl::Status Registry::DropUncommitted(const absl::Status& cause) {
  absl::Status status = absl::IsUnavailable(cause)
                            ? Unavailable("the store could not commit: {}", MessageOf(cause))
                            : Aborted("the store could not commit, and has none of the changes");
  tensors_.ForgetAll();
  writers_.ForgetAll();
  merges_.clear();
  hurry_ = false;
  if (std::exchange(group_open_, false)) latest_->Resolve(status);
  latest_ = ResolvedTicket();
  return status;
}

}  // namespace calibrant
