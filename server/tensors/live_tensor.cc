#include "server/tensors/live_tensor.h"

#include <algorithm>
#include <utility>

namespace calibrant {
namespace {

using Phase = PendingCommit::Phase;

// Of the object, its identity and its place in the cache.
constexpr int64_t kOverheadBytes = 1280;

// A reading has each channel as moments, as statistics, and as part of a message.
constexpr int64_t kReadBytesPerChannel = 256;

// Edits are stored as one only while their counts are far from overflowing.
constexpr int64_t kMaxContinuingValues = int64_t{1} << 40;

// Whether a reading holds them. If none does, the copy's count orders all earlier readings' use of
// them before the caller's changes, which use_count alone would not.
bool IsShared(const std::shared_ptr<LeasedContents>& contents) {
  return contents.use_count() > 1 || std::shared_ptr(contents).use_count() > 2;
}

// Applies this server's edits that the store did not have yet.
absl::Status Replay(const Delta& delta, std::optional<Outline>& outline, LeasedContents* leased) {
  if (delta.shape && !CanFollow(*delta.shape, outline->record()))
    return Unavailable("another server has given it other settings or channels");
  for (const auto& edit : delta.edits) {
    const std::optional<int64_t> step = outline->Apply(*edit).step;
    if (leased != nullptr) leased->contents.Apply(*edit, edit->summary, step);
  }
  return absl::OkStatus();
}

}  // namespace

LiveTensor::Access::Access(std::shared_ptr<LiveTensor> tensor, Pace& pace, Pace::Memory memory)
    : tensor_(std::move(tensor)), memory_(std::move(memory)) {
  if (!tensor_->mu_.try_lock()) {
    pace.GiveUpTurn();
    tensor_->mu_.lock();
  }
  tensor_->is_locked_ = true;
}

LiveTensor::Access::~Access() {
  if (tensor_ == nullptr) return;
  tensor_->is_locked_ = false;
  tensor_->mu_.unlock();
}

LiveTensor::LiveTensor(const Loader& loader, int64_t snapshot, std::string key)
    : loader_(loader), snapshot_(snapshot), key_(std::move(key)), memory_(loader.memory()) {
  Measure();
}

absl::StatusOr<LiveTensor::Access> LiveTensor::Open(const Needs& needs, Pace& pace) {
  Pace::Memory memory = needs.reserved;
  for (bool has_reserved = memory != nullptr;; has_reserved = true) {
    int64_t bytes = 0;
    {
      Access access(shared_from_this(), pace, memory);
      ForgetFinishedCommits();
      if (needs.will_edit && IsShared(contents_)) contents_.reset();
      if (is_loaded_ && verified_ < needs.freshness) RETURN_IF_ERROR(Verify(pace));
      while (!is_loaded_) RETURN_IF_ERROR(Load(/*with_contents=*/false, pace));
      if (!needs.contents) return access;
      bytes = BytesToRead();
      if (has_reserved || !Pace::IsLarge(bytes)) {
        while (!is_loaded_ || (outline_ && contents_ == nullptr))
          RETURN_IF_ERROR(Load(/*with_contents=*/true, pace));
        return access;
      }
    }
    // Without the lock, so that the tensor's writers do not wait too.
    ASSIGN_OR_RETURN(memory, pace.Reserve(bytes));
  }
}

void LiveTensor::TryDropContents() {
  if (is_locked_) return;  // Perhaps by this thread.
  if (const std::unique_lock lock(mu_, std::try_to_lock); lock) {
    contents_.reset();
    memo_.reset();
  }
}

LiveTensor::Change LiveTensor::Prepare(Edit edit, std::optional<Outline> birth) const {
  Change change = {.birth = outline_ ? std::nullopt : std::move(birth), .bytes = edit.Bytes()};
  const TensorRecord& before = (outline_ ? outline_ : change.birth)->record();
  const bool adds_role = edit.description.role && !before.settings.description.role;
  if (before.channel_count == 0 || adds_role) {
    Outline after(before, {});
    after.Apply(edit);
    change.shape = after.record();
  }
  const bool shares_step = before.settings.window.kind == WindowSpec::Kind::kAll ||
                           (edit.step && last_edit_ && last_edit_->step == edit.step);
  edit.continues =
      last_edit_ && shares_step && edit.HasValues() && edit.total.total() < kMaxContinuingValues;
  change.edit = std::make_shared<Edit>(std::move(edit));
  return change;
}

absl::Status LiveTensor::CheckNothingLost() const {
  if (pending_.empty() || pending_.back().commit->phase() != Phase::kLost) return absl::OkStatus();
  return Unavailable("a commit of its earlier batches has failed");
}

void LiveTensor::Append(Change& change, Journal::Append& append) {
  if (change.birth) identity_ = std::make_shared<StoredIdentity>(key_);
  const bool is_open = !pending_.empty() && pending_.back().commit == append.commit();
  const std::shared_ptr<Delta> delta =
      is_open ? pending_.back().delta.lock()
              : std::make_shared<Delta>(
                    Delta{identity_, shared_from_this(), change.birth, change.must_be_new});
  if (!is_open) {
    change.edit->continues = false;
    pending_.push_back({append.commit(), delta});
    append.Add(delta);
  }
  const Description& before =
      (change.birth ? change.birth : outline_)->record().settings.description;
  delta->role = before.role ? before.role : change.edit->description.role;
  if (change.shape) delta->shape = std::move(change.shape);
  const int64_t bytes = delta->Add(change.edit, change.bytes, change.pooled);
  append.CountBytes(bytes + (is_open ? 0 : kOverheadBytes + int64_t{sizeof(Delta)}));
}

Outline::Placement LiveTensor::Apply(const Change& change, bool keep_contents) {
  const Edit& edit = *change.edit;
  if (change.birth) {
    outline_ = change.birth;
    if (keep_contents)
      contents_ = std::make_shared<LeasedContents>(Contents(*outline_), loader_.memory());
  }
  const int64_t bytes_before = change.birth ? 0 : outline_->Bytes();
  const Outline::Placement placement = outline_->Apply(edit);
  if (outline_->Bytes() != bytes_before) Measure();
  last_edit_ = edit.HasValues() ? std::optional(LastEdit{edit.step}) : std::nullopt;
  if (placement.step) memo_.reset();
  if (contents_ != nullptr) {
    contents_->contents.Apply(edit, change.pooled ? *change.pooled : edit.summary, placement.step);
    contents_->Measure();
  }
  return placement;
}

Reading LiveTensor::Read(ReadOptions options) {
  Reading reading = ReadingOf(*outline_, contents_, options);
  if (memo_ == nullptr) memo_ = reading.memo;
  reading.memo = memo_;
  return reading;
}

Reading LiveTensor::ReadFor(const Recipe& recipe) {
  std::optional<Range> known = memo_ != nullptr ? memo_->Find(recipe) : std::nullopt;
  Reading reading = Read({.histograms = recipe.NeedsHistogram() && !known});
  reading.known_range = std::move(known);
  return reading;
}

void LiveTensor::ForgetFinishedCommits() {
  while (!pending_.empty() && pending_.front().commit->is_over()) {
    const PendingCommit& commit = *pending_.front().commit;
    if (commit.phase() == Phase::kLost) Unload();  // And so are those after it, or will be.
    if (commit.number() > loaded_through_) ++own_commits_;
    pending_.erase(pending_.begin());
  }
}

void LiveTensor::Unload() {
  is_loaded_ = false;
  outline_.reset();
  contents_.reset();
  memo_.reset();
}

// Until a commit that is being written is over, there is no telling whether a read of the store has
// seen it. Returns false if it was lost.
bool LiveTensor::AwaitWriting(Pace& pace) {
  for (const Pending& each : pending_) {
    if (each.commit->phase() == Phase::kOpen) break;
    if (!each.commit->is_over()) pace.GiveUpTurn();
    if (each.commit->Wait().ok()) continue;
    ForgetFinishedCommits();
    return false;
  }
  return true;
}

// Unloads it if the store has a piece that this server has not written.
absl::Status LiveTensor::Verify(Pace& pace) {
  if (snapshot_ != kCurrent || !loader_.store().shared()) return absl::OkStatus();
  const Freshness now = FreshNow();
  ASSIGN_OR_RETURN(const std::optional<StoredTensor> stored,
                   FindTensor(loader_.store(), kCurrent, key_, /*with_heads=*/false));
  if (!AwaitWriting(pace)) return absl::OkStatus();

  const int64_t through = stored ? stored->number() : 0;
  int64_t unexplained = -own_commits_;
  for (const Pending& each : pending_) {
    const int64_t number = each.commit->number();
    if (each.commit->phase() == Phase::kStored && number > loaded_through_ && number <= through)
      --unexplained;
  }
  bool is_same =
      !stored ? loaded_through_ == 0 : identity_ != nullptr && identity_->id == stored->id;
  for (const Piece& piece : stored ? stored->pieces : std::vector<Piece>()) {
    if (piece.number <= loaded_through_) continue;
    is_same = is_same && piece.kind == PieceKind::kDelta;  // A base hides who wrote its deltas.
    ++unexplained;
  }
  if (!is_same || unexplained != 0) {
    Unload();
    return absl::OkStatus();
  }
  loaded_through_ = through;
  own_commits_ = 0;
  verified_ = now;
  return absl::OkStatus();
}

// It leaves the tensor unloaded if a commit fails meanwhile.
absl::Status LiveTensor::Load(bool with_contents, Pace& pace) {
  std::vector<std::shared_ptr<Delta>> deltas;
  deltas.reserve(pending_.size());
  for (const Pending& each : pending_) deltas.push_back(each.delta.lock());
  const Freshness now = FreshNow();
  const Loader::Wanted wanted = {.contents = with_contents, .has_reserved = true};
  ASSIGN_OR_RETURN(std::optional<LoadedTensor> loaded, loader_.Load(snapshot_, key_, wanted, pace));
  if (!AwaitWriting(pace)) return absl::OkStatus();

  // Those that had no delta left were over before the read.
  const int64_t through = loaded ? loaded->stored.number() : 0;
  for (size_t i = 0; i < deltas.size(); ++i) {
    const PendingCommit& commit = *pending_[i].commit;
    if (commit.phase() == Phase::kStored && commit.number() <= through) deltas[i] = nullptr;
  }
  std::erase(deltas, nullptr);

  Unload();
  const bool is_same = loaded && identity_ != nullptr && identity_->id == loaded->stored.id;
  std::optional<Outline> outline;
  std::shared_ptr<LeasedContents> contents;
  if (loaded) {
    outline = std::move(loaded->outline);
    contents = std::move(loaded->contents);
  } else if (!deltas.empty() && deltas[0]->birth) {
    outline = deltas[0]->birth;
    if (with_contents)
      contents = std::make_shared<LeasedContents>(Contents(*outline), loader_.memory());
  }
  if (deltas.empty()) {
    if (!is_same) identity_ = loaded ? std::make_shared<StoredIdentity>(key_) : nullptr;
    if (loaded) identity_->Adopt(loaded->stored);
    pending_.clear();
  } else if (!outline || (loaded && !is_same && identity_->id != 0)) {
    return Unavailable("another server has deleted or restored it");  // Their commit will fail.
  }
  for (const auto& delta : deltas) RETURN_IF_ERROR(Replay(*delta, outline, contents.get()));

  outline_ = std::move(outline);
  contents_ = std::move(contents);
  if (contents_ != nullptr) contents_->Measure();
  Measure();
  loaded_through_ = through;
  own_commits_ = 0;
  verified_ = now;
  is_loaded_ = true;
  return absl::OkStatus();
}

// A read holds the contents themselves while it loads them, or uses their channels' histograms.
int64_t LiveTensor::BytesToRead() const {
  if (!outline_) return 0;
  const bool holds_contents = contents_ == nullptr || HasChannelHistograms(outline_->record());
  return outline_->record().channel_count * kReadBytesPerChannel +
         (holds_contents ? outline_->WindowBytes() : 0);
}

void LiveTensor::Measure() {
  memory_.Resize(kOverheadBytes + 2 * std::ssize(key_) + (outline_ ? outline_->Bytes() : 0));
}

}  // namespace calibrant
