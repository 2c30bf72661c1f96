#include "server/registry/registry.h"

#include <fmt/format.h>

#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr size_t kMaxWriterIdBytes = 128;

// A miss is compared with this many names at most, to bound its cost.
constexpr int kMaxSuggestionCandidates = 2000;

std::shared_ptr<Ticket> ResolvedTicket() {
  auto ticket = std::make_shared<Ticket>();
  ticket->Resolve(absl::OkStatus());
  return ticket;
}

}  // namespace

Registry::Registry(std::unique_ptr<Store> store, Options options)
    : options_(std::move(options)),
      store_(std::move(store)),
      tensors_(*store_),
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
  const std::lock_guard lock(mu_);
  ASSIGN_OR_RETURN(Admission admission, tensors_.Admit(header));
  admission.generation = generation_;
  return admission;
}

absl::StatusOr<Registry::Receipt> Registry::Apply(const Position& position,
                                                  const BatchHeader& header,
                                                  const Admission& admission,
                                                  std::optional<Observation> observation) {
  const std::lock_guard lock(mu_);
  if (admission.generation != generation_) return Unavailable("a commit failed during the batch");
  ASSIGN_OR_RETURN(const bool repeat, writers_.IsRepeat(position));
  if (repeat && !header.quantize) return Conclude(position, repeat, Effect());
  if (repeat) observation.reset();
  absl::StatusOr<Effect> effect = tensors_.Apply(header, admission, std::move(observation));
  if (!effect.ok()) effect = Annotate(effect.status(), TensorLabel(header.name));
  if (effect.ok() && header.observe && !repeat) NoteChange();
  return Conclude(position, repeat, std::move(effect));
}

absl::StatusOr<Registry::Receipt> Registry::Refuse(const Position& position,
                                                   const std::string& name,
                                                   const absl::Status& reason) {
  const absl::Status refusal = WithSuggestions(Annotate(reason, TensorLabel(name)), name);
  const std::lock_guard lock(mu_);
  ASSIGN_OR_RETURN(const bool repeat, writers_.IsRepeat(position));
  return Conclude(position, repeat, refusal);
}

absl::StatusOr<Registry::Receipt> Registry::Conclude(const Position& position, bool repeat,
                                                     absl::StatusOr<Effect> effect) {
  if (absl::IsUnavailable(effect.status())) return effect.status();  // No fault of the batch.
  if (!repeat && !position.writer_id.empty()) {
    writers_.Advance(position, effect.status(), options_.clock());
    NoteChange();
  }
  return Receipt{std::move(effect), latest_};
}

absl::StatusOr<std::pair<BatchPlan, Reading>> Registry::Inspect(const BatchHeader& header) {
  const std::lock_guard lock(mu_);
  ASSIGN_OR_RETURN(Admission admission, tensors_.Admit(header));
  ASSIGN_OR_RETURN(Effect effect, tensors_.Apply(header, admission, std::nullopt));
  return std::pair(std::move(admission.plan), *std::move(effect.reading));
}

void Registry::Hurry() {
  const std::lock_guard lock(mu_);
  hurry_ = group_open_;
  if (hurry_) wake_committer_.notify_one();
}

absl::StatusOr<bool> Registry::Declare(const std::string& name, const Settings& settings,
                                       std::optional<bool> reuse) {
  RETURN_IF_ERROR(Annotate(ValidateName(name), TensorLabel(name)));
  std::unique_lock lock(mu_);
  const absl::StatusOr<bool> created = tensors_.Declare(name, settings, reuse);
  if (!created.ok()) {
    lock.unlock();
    return WithSuggestions(Annotate(created.status(), TensorLabel(name)), name);
  }
  NoteChange();
  RETURN_IF_ERROR(Sync(lock));
  return *created;
}

absl::StatusOr<MergeOutcome> Registry::Merge(MergePlan plan) {
  std::unique_lock lock(mu_);
  ASSIGN_OR_RETURN(const MergeRepeat repeat, FindMerge(plan.mark));
  MergeOutcome outcome = {.merged = repeat != MergeRepeat::kKey};
  if (repeat == MergeRepeat::kNone) {
    ASSIGN_OR_RETURN(outcome.late_names, tensors_.Merge(plan.step, std::move(plan.parts)));
    merges_.push_back(std::move(plan.mark));
    NoteChange();
  }
  // A repeat waits too: the merge that it repeats may yet be lost.
  RETURN_IF_ERROR(Sync(lock));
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

absl::StatusOr<int64_t> Registry::Delete(const std::string& name, bool recursive) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(name));
  if (!recursive || name.empty()) RETURN_IF_ERROR(Annotate(ValidateName(name), TensorLabel(name)));
  const std::string_view key = KeyOf(name);
  int64_t count = 0;
  const absl::Status status = Exclusively([&]() -> absl::Status {
    ASSIGN_OR_RETURN(count, store_->Delete(key, recursive ? prefix : ""));
    tensors_.ForgetIf([&](std::string_view each) {
      return each == key || (recursive && each.starts_with(prefix));
    });
    if (recursive) tensors_.ForgetSnapshots();
    return absl::OkStatus();
  });
  RETURN_IF_ERROR(WithSuggestions(Annotate(status, TensorLabel(name)), name));
  return count;
}

absl::Status Registry::Exclusively(const std::function<absl::Status()>& change) {
  const std::lock_guard commit_lock(commit_mu_);
  const std::lock_guard lock(mu_);
  RETURN_IF_ERROR(CommitOpenGroup(nullptr));
  tensors_.ForgetLastId();
  absl::Status status = change();
  return absl::IsUnavailable(status) || absl::IsDataLoss(status) ? DropUncommitted(status) : status;
}

absl::StatusOr<Registry::Resumed> Registry::Resume(const std::string& writer_id, int64_t last_epoch,
                                                   int64_t acknowledged, int max_refusals) {
  if (writer_id.empty() || writer_id.size() > kMaxWriterIdBytes) {
    return InvalidArgument("a writer's id needs 1 to {} bytes, got {}", kMaxWriterIdBytes,
                           writer_id.size());
  }
  std::unique_lock lock(mu_);
  ASSIGN_OR_RETURN(WriterRecord writer, writers_.Resume(writer_id, last_epoch, options_.clock()));
  NoteChange();
  RETURN_IF_ERROR(Sync(lock));
  ASSIGN_OR_RETURN(auto refusals, store_->ListRefusals(writer_id, acknowledged, max_refusals));
  return Resumed{std::move(writer), std::move(refusals)};
}

absl::StatusOr<Reading> Registry::Read(const std::string& name, const std::string& snapshot,
                                       bool with_histograms) {
  RETURN_IF_ERROR(ValidateName(name));
  const std::lock_guard lock(mu_);
  ASSIGN_OR_RETURN(const TensorState* const state, tensors_.Find(name, snapshot));
  if (state == nullptr) return NoSuchName();
  return state->Read(with_histograms);
}

absl::StatusOr<Stats> Registry::Get(const std::string& name, const Query& query) {
  ASSIGN_OR_RETURN(const Reading reading,
                   Annotate(Read(name, query.snapshot, true), TensorLabel(name)));
  const Recipe chosen = ChooseRecipe(query.recipe, reading.record.settings);
  RETURN_IF_ERROR(Annotate(CheckRecipe(chosen, reading.record), TensorLabel(name)));
  Stats stats = StatsOf(reading, chosen, reading.record.channel_count);
  AddHistogramStats(reading, query.histogram, stats);
  return stats;
}

absl::StatusOr<Tensor> Registry::Value(const std::string& name, const std::string& snapshot) {
  const std::string label = TensorLabel(name);
  ASSIGN_OR_RETURN(const Reading reading, Annotate(Read(name, snapshot, false), label));
  if (!reading.record.settings.keep_last) {
    return NoData("{}: it keeps no batch; declare the name with keep_last", label);
  }
  RETURN_IF_ERROR(Sync());
  ASSIGN_OR_RETURN(std::optional<Tensor> kept,
                   Annotate(store_->LoadKept(reading.record.id), label));
  if (!kept) return NoData("{}: it has had no batch yet", label);
  if (kept->data.empty()) {
    return NoData("{}: its newest batch, of shape {}, was over the {} MiB that keep_last keeps",
                  label, ToString(kept->shape), kMaxKeptBytes >> 20);
  }
  return *std::move(kept);
}

absl::StatusOr<std::vector<std::string>> Registry::ListKeys(const std::string& scope,
                                                            const std::string& after, int limit,
                                                            const std::string& snapshot) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  RETURN_IF_ERROR(Sync());
  ASSIGN_OR_RETURN(const int64_t id,
                   Annotate(SnapshotId(*store_, prefix, snapshot), "scope " + Printable(scope)));
  return store_->ListKeys(id, prefix, after, limit);
}

absl::Status Registry::WithSuggestions(const absl::Status& status, const std::string& name) {
  if (!absl::IsNotFound(status) || !MessageOf(status).ends_with(MessageOf(NoSuchName())))
    return status;
  const auto inside = store_->ListKeys(kCurrent, JoinName(name, ""), "", 1);
  if (inside.ok() && !inside->empty()) {
    return NotFound("{}; it is a scope, which holds {}", MessageOf(status), inside->front());
  }
  // Look in the name's own scope first, and then ever further out.
  for (std::string_view prefix = name; !prefix.empty();) {
    prefix.remove_suffix(1);
    prefix = prefix.substr(0, prefix.rfind('/') + 1);
    const auto keys = store_->ListKeys(kCurrent, prefix, "", kMaxSuggestionCandidates);
    if (!keys.ok()) break;
    if (const auto nearest = NearestNames(KeyOf(name), *keys); !nearest.empty()) {
      return NotFound("{}; did you mean {}?", MessageOf(status), fmt::join(nearest, " or "));
    }
    if (keys->size() == kMaxSuggestionCandidates) break;
  }
  return status;
}

absl::Status Registry::Sync() {
  std::unique_lock lock(mu_);
  return Sync(lock);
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
    CommitOpenGroup(&lock).IgnoreError();  // The ticket has it.
  }
}

absl::Status Registry::CommitOpenGroup(std::unique_lock<std::mutex>* lock) {
  if (!std::exchange(group_open_, false)) return absl::OkStatus();
  hurry_ = false;
  const auto ticket = latest_;
  CommitGroup group = {tensors_.TakeChanges(), writers_.TakeChanges(), merges_, options_.clock()};
  group.expire = group.time >= next_expiry_;
  if (group.expire) next_expiry_ = group.time + std::chrono::hours(1);

  if (lock != nullptr) lock->unlock();
  const auto start = std::chrono::steady_clock::now();
  absl::Status status = store_->Commit(group);
  if (options_.on_commit) options_.on_commit(status, std::chrono::steady_clock::now() - start);
  if (lock != nullptr) lock->lock();

  merges_.erase(merges_.begin(), merges_.begin() + std::ssize(group.merges));
  if (!status.ok()) status = DropUncommitted(status);
  writers_.ForgetCommitted();
  ticket->Resolve(status);
  return status;
}

// Later changes were made on top of the lost ones, so they go too.
absl::Status Registry::DropUncommitted(const absl::Status& cause) {
  absl::Status status = Unavailable("the store could not commit: {}", MessageOf(cause));
  tensors_.ForgetIf([](std::string_view /*key*/) { return true; });
  writers_.ForgetAll();
  merges_.clear();
  ++generation_;
  hurry_ = false;
  if (std::exchange(group_open_, false)) latest_->Resolve(status);
  latest_ = ResolvedTicket();
  return status;
}

}  // namespace calibrant
