// How the table keeps in step with the store.
#include <algorithm>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"
#include "server/registry/tensor_table.h"

namespace calibrant {
namespace {

using Ptr = TensorCache::Ptr;

// `base`, with edits that were first made on a name that has become `edited`.
absl::StatusOr<TensorState> Replay(TensorState base, const TensorRecord& edited,
                                   std::span<const Edit> edits) {
  const TensorRecord& record = base.record();
  const int64_t channels = std::max(record.channel_count, edited.channel_count);
  const auto has = [&](const TensorRecord& each) {
    return each.channel_count == 0 || each.channel_count == channels;
  };
  if (record.settings.CheckTracksLike(edited.settings).ok() && has(record) && has(edited)) {
    for (const Edit& edit : edits) {
      if (!base.CheckRoomFor(edit.observation.summary).ok())
        return Aborted("another server has filled its counts");
      base.Apply(edit);
    }
    if (ChooseRecipe({}, record.settings).CheckChannels(channels).ok()) return base;
  }
  return Aborted("another server has given it other settings or channels");
}

absl::StatusOr<TensorState> Rebase(StoredTensor stored, const TensorRecord& edited,
                                   std::span<const Edit> edits, bool must_be_new) {
  if (must_be_new) return Aborted("another server has created it");
  ASSIGN_OR_RETURN(TensorState base, TensorState::Load(std::move(stored)));
  return Replay(std::move(base), edited, edits);
}

}  // namespace

absl::StatusOr<int64_t> SnapshotId(Store& store, std::string_view key, std::string_view tag) {
  if (tag.empty()) return kCurrent;
  ASSIGN_OR_RETURN(const std::optional<int64_t> id, store.FindSnapshot(key, tag));
  if (!id) return NotFound("no snapshot {} holds it", Printable(tag));
  return *id;
}

absl::StatusOr<Ptr> TensorTable::Find(std::string_view name, std::string_view snapshot,
                                      Freshness wanted) {
  const std::string_view key = KeyOf(name);
  ASSIGN_OR_RETURN(const int64_t snapshot_id, SnapshotId(store_, key, snapshot));
  if (Ptr tensor = cache_.Find(snapshot_id, key)) {
    if (snapshot_id != kCurrent || !store_.shared()) return tensor;
    ASSIGN_OR_RETURN(const bool exists, Refresh(*tensor, wanted));
    if (exists) return tensor;
    // The commit of these changes will fail, and take the name out of memory.
    if (tensor->changed || tensor->committing)
      return Unavailable("another server has deleted or restored it");
    cache_.Remove(key);
  }

  const Freshness checked = Freshness::Now();
  ASSIGN_OR_RETURN(std::optional<StoredTensor> stored, store_.LoadTensor(snapshot_id, key));
  if (!stored && snapshot_id != kCurrent)
    return NotFound("it is not in snapshot {}", Printable(snapshot));
  if (!stored) return nullptr;
  ASSIGN_OR_RETURN(TensorState state, TensorState::Load(*std::move(stored)));
  Ptr tensor = std::make_shared<CachedTensor>(CachedTensor{std::move(state), checked});
  cache_.Insert(snapshot_id, tensor);
  Evict();
  return tensor;
}

bool TensorTable::AwaitsCommit(std::string_view name, Freshness wanted) {
  if (!store_.shared() || committing_.empty()) return false;
  const Ptr tensor = cache_.Find(kCurrent, KeyOf(name));
  return tensor != nullptr && tensor->committing && tensor->checked.contents < wanted.contents;
}

absl::StatusOr<bool> TensorTable::Refresh(CachedTensor& tensor, Freshness wanted) {
  const TensorRecord& record = tensor.state.record();
  const std::string_view key = KeyOf(record.name);
  // There is no telling whether the store's contents hold a running commit.
  if (tensor.checked.contents >= wanted.contents || tensor.committing) {
    if (tensor.checked.identity >= wanted.identity || record.id == 0) return true;
    const Freshness now = Freshness::Now();
    ASSIGN_OR_RETURN(const int64_t id, store_.FindTensorId(key));
    if (id == record.id) tensor.checked.identity = now.identity;
    return id == record.id;
  }

  const Freshness now = Freshness::Now();
  ASSIGN_OR_RETURN(std::optional<StoredTensor> stored, store_.LoadTensor(kCurrent, key, record));
  if (record.id != 0 && (!stored || stored->record.id != record.id)) return false;
  if (stored && stored->record.version != record.version) {
    absl::StatusOr<TensorState> state =
        Rebase(*std::move(stored), record, tensor.edits, tensor.must_be_new);
    if (absl::IsAborted(state.status())) return Unavailable("{}", MessageOf(state.status()));
    ASSIGN_OR_RETURN(tensor.state, std::move(state));
    cache_.Measure(tensor);
  }
  tensor.checked = now;
  return true;
}

std::vector<CommitGroup::TensorChange> TensorTable::BeginCommit() {
  commit_start_ = Freshness::Now();
  committing_bytes_ = std::exchange(open_bytes_, 0);
  pinned_bytes_ = 0;
  std::ranges::sort(changed_, {}, [](const Ptr& each) { return KeyOf(each->state.record().name); });
  std::vector<CommitGroup::TensorChange> changes;
  for (const Ptr& tensor : std::exchange(changed_, {})) {
    tensor->changed = false;
    tensor->committing = true;
    committing_.push_back({tensor, std::exchange(tensor->edits, {})});
    changes.push_back(tensor->state.TakeChanges());
    changes.back().redo = [&entry = committing_.back(), must_be_new = tensor->must_be_new](
                              StoredTensor stored, CommitGroup::TensorChange& change) {
      ASSIGN_OR_RETURN(entry.redone,
                       Rebase(std::move(stored), change.record, entry.edits, must_be_new));
      change = entry.redone->TakeChanges();
      return absl::OkStatus();
    };
  }
  return changes;
}

void TensorTable::EndCommit(std::span<const CommitGroup::TensorChange> stored) {
  for (size_t i = 0; i < stored.size(); ++i) {
    CachedTensor& tensor = *committing_[i].tensor;
    int64_t version = stored[i].record.version;
    if (std::optional<TensorState>& redone = committing_[i].redone) {
      auto state = Replay(*std::move(redone), tensor.state.record(), tensor.edits);
      if (state.ok()) {
        tensor.state = *std::move(state);
      } else {
        version = tensor.state.record().version;  // So the next commit meets the same conflict.
      }
    }
    tensor.state.MarkStored(stored[i].record.id, version);
    tensor.checked = commit_start_;
    tensor.committing = tensor.must_be_new = false;
    cache_.Measure(tensor);
  }
  committing_.clear();
  committing_bytes_ = 0;
  Evict();
}

void TensorTable::Forget(std::string_view key, std::optional<std::string_view> prefix) {
  cache_.Remove(key);
  if (prefix) cache_.RemoveUnder(*prefix);
  name_count_.reset();
}

void TensorTable::ForgetAll() {
  Forget("", "");
  sources_ = {};
  changed_.clear();
  committing_.clear();
  open_bytes_ = committing_bytes_ = pinned_bytes_ = 0;
}

}  // namespace calibrant
