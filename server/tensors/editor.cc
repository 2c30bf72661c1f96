// The editor's batches and declarations.
#include "server/tensors/editor.h"

#include <algorithm>

#include "common/name.h"
#include "server/store/snapshot_rows.h"

namespace calibrant {
namespace {

bool UsesData(const BatchHeader& header, const Recipe& recipe) {
  return header.quantize && recipe.NeedsStatistics() && ElementCount(header.shape) > 0;
}

Edit EditOf(const BatchHeader& header, SummarizedBatch summarized, Time now) {
  Edit edit = {.recipe = header.settings ? header.settings->recipe : std::nullopt,
               .description = header.description,
               .step = header.step,
               .arrival = {header.labels, now},
               .kept = std::move(summarized.kept)};
  edit.SetSummary(std::move(summarized.summary));
  if (edit.kept) edit.kept_token = NewToken();
  return edit;
}

Reading ReadingFor(const LiveTensor::Access& tensor, const std::string& name,
                   const Settings& settings, const Recipe& recipe) {
  Reading reading =
      tensor->outline() != nullptr ? tensor->ReadFor(recipe) : Reading{{name, settings}};
  reading.memory = tensor.memory();
  return reading;
}

absl::StatusOr<Receipt> AddingNothing(Journal& journal, const StreamPosition& position,
                                      absl::StatusOr<BatchOutcome> outcome) {
  ASSIGN_OR_RETURN(auto commit, journal.CommitCovering(position));
  return Receipt{std::move(outcome), std::move(commit)};
}

}  // namespace

absl::StatusOr<AdmittedBatch> Editor::Admit(const BatchHeader& header, Pace& pace) {
  if (header.observe) RETURN_IF_ERROR(parts_.journal.health().CheckRoom());
  return AdmitAsOf(header, FreshEnoughFor(header), pace);
}

absl::StatusOr<AdmittedBatch> Editor::AdmitAsOf(const BatchHeader& header, Freshness freshness,
                                                Pace& pace) {
  const std::string_view key = KeyOf(header.name);
  ASSIGN_OR_RETURN(const int64_t snapshot, FindSnapshot(parts_.store, key, header.snapshot));
  AdmittedBatch admitted = {.tensor = parts_.cache.Get(snapshot, key)};
  const auto check = [&](const LiveTensor::Access& tensor) -> absl::StatusOr<Settings> {
    if (snapshot != kCurrent && tensor->outline() == nullptr)
      return NotFound("it is not in snapshot {}", Printable(header.snapshot));
    ASSIGN_OR_RETURN(admitted.plan, PlanBatch(header, tensor->record(), limits_));
    admitted.identity = tensor->identity();
    if (header.quantize) admitted.read_bytes = tensor->BytesToRead();
    if (header.observe) {
      // Counts that could overflow are checked once they are known.
      const Counts at_most = {std::min(ElementCount(header.shape), kMaxSummaryValues)};
      RETURN_IF_ERROR(CheckRoom(tensor->outline(), admitted.plan.settings, header.step, at_most,
                                admitted.plan.layout.channels));
    }
    return Settings();
  };
  RETURN_IF_ERROR(OpenChecked(*admitted.tensor, {freshness}, pace, check).status());
  return admitted;
}

// The tensor may have changed since the batch was admitted. `edit` is null if it only reads.
absl::StatusOr<Editor::Target> Editor::Recheck(const BatchHeader& header,
                                               const AdmittedBatch& admitted, const Edit* edit,
                                               LiveTensor::Needs needs, Pace& pace) {
  // A short batch was admitted without a look at a shared store, and so may have been sent after
  // the change that it meets. It is not to blame, and is sent again.
  const auto overtaken = [&](const absl::Status& refusal) {
    return parts_.store.shared() && !header.chunked ? Unavailable("{}", MessageOf(refusal))
                                                    : refusal;
  };
  const auto check = [&](const LiveTensor::Access& tensor) -> absl::StatusOr<Settings> {
    if (admitted.identity != nullptr && admitted.identity != tensor->identity()) {
      if (admitted.identity->id == 0)
        return Unavailable("the commit that was to create it has failed");
      if (tensor->identity() == nullptr || tensor->identity()->id != admitted.identity->id)
        return overtaken(NotFound("it was deleted or restored while the batch was on its way"));
    }
    ASSIGN_OR_RETURN(BatchPlan plan, PlanBatch(header, tensor->record(), limits_));
    if (!GatherAlike(plan, admitted.plan)) {
      return overtaken(Conflict("it was declared with {} while the batch was on its way",
                                plan.settings.ToString()));
    }
    const Outline* outline = tensor->outline();
    const Counts added = edit != nullptr ? Counts(edit->total) : Counts();
    if (edit != nullptr)
      RETURN_IF_ERROR(CheckRoom(outline, plan.settings, header.step, added, edit->channel_count));
    if (UsesData(header, admitted.plan.recipe) &&
        !(outline != nullptr ? outline->WouldHaveData(header.step, added) : added.count > 0)) {
      return NoData("it has no finite values to take a range from");
    }
    return std::move(plan.settings);
  };
  const std::shared_ptr<LiveTensor>& held = admitted.tensor;
  const std::shared_ptr<LiveTensor> tensor =
      held->has_gone() ? parts_.cache.Get(held->snapshot(), held->key()) : held;
  needs.contents = header.quantize;
  needs.will_edit = edit != nullptr;
  return OpenChecked(*tensor, std::move(needs), pace, check);
}

absl::StatusOr<Receipt> Editor::Apply(const StreamPosition& position, const BatchHeader& header,
                                      const AdmittedBatch& admitted,
                                      std::optional<SummarizedBatch> summarized, Pace& pace) {
  Journal& journal = parts_.journal;
  ASSIGN_OR_RETURN(const bool is_repeat, journal.IsRepeat(position));
  if (is_repeat && !header.quantize) return AddingNothing(journal, position, BatchOutcome());
  std::optional<Edit> edit;
  if (summarized && !is_repeat) edit = EditOf(header, *std::move(summarized), clock_());

  // Before the pass, so that a delete of its scope does not wait for somebody's search too.
  ASSIGN_OR_RETURN(const Pace::Memory memory, pace.Reserve(admitted.read_bytes));
  Receipt receipt = {BatchOutcome()};
  {
    std::optional<Fences::Pass> pass;
    if (edit) pass.emplace(parts_.fences, Region::Key(KeyOf(header.name)));
    const absl::StatusOr<Target> target =
        Recheck(header, admitted, edit ? &*edit : nullptr,
                {.freshness = FreshEnoughFor(header), .reserved = memory}, pace);
    if (!target.ok()) return Refuse(position, Annotate(target.status(), TensorLabel(header.name)));
    const LiveTensor::Access& tensor = target->tensor;
    std::optional<LiveTensor::Change> change;
    if (edit) {
      const Time created = tensor->outline() == nullptr ? NextCreateTimes(1) : Time();
      change = Prepare(*target, header.name, *std::move(edit), created);
    }
    if (change || (position.writer != nullptr && !is_repeat)) {
      Journal::Append append(journal);
      RETURN_IF_ERROR(tensor->CheckNothingLost());
      RETURN_IF_ERROR(append.Advance(position, absl::OkStatus()));
      if (change) tensor->Append(*change, append);
      receipt.commit = append.commit();
      receipt.congested = append.congested();
    }
    if (change) receipt.outcome->late = tensor->Apply(*change, header.quantize).late;
    if (header.quantize)
      receipt.outcome->reading =
          ReadingFor(tensor, header.name, target->settings, admitted.plan.recipe);
  }
  parts_.cache.Trim();
  if (receipt.commit != nullptr) return receipt;
  return AddingNothing(journal, position, std::move(receipt.outcome));
}

absl::StatusOr<Receipt> Editor::Refuse(const StreamPosition& position, const absl::Status& reason) {
  if (IsServersFault(reason)) return reason;
  ASSIGN_OR_RETURN(const bool is_repeat, parts_.journal.IsRepeat(position));
  if (is_repeat || position.writer == nullptr)
    return AddingNothing(parts_.journal, position, reason);
  Journal::Append append(parts_.journal);
  RETURN_IF_ERROR(append.Advance(position, reason));
  return Receipt{reason, append.commit(), append.congested()};
}

absl::StatusOr<std::pair<BatchPlan, Reading>> Editor::Inspect(const BatchHeader& header,
                                                              Pace& pace) {
  const Freshness now = FreshNow();
  ASSIGN_OR_RETURN(AdmittedBatch admitted, AdmitAsOf(header, now, pace));
  ASSIGN_OR_RETURN(const Target target, Recheck(header, admitted, nullptr, {now}, pace));
  Reading reading = ReadingFor(target.tensor, header.name, target.settings, admitted.plan.recipe);
  return std::pair(std::move(admitted.plan), std::move(reading));
}

absl::StatusOr<AfterCommit<bool>> Editor::Declare(const std::string& name, const Settings& settings,
                                                  std::optional<bool> reuse) {
  const std::string label = TensorLabel(name);
  RETURN_IF_ERROR(Annotate(ValidateName(name), label));
  RETURN_IF_ERROR(Annotate(parts_.journal.health().CheckRoom(), label));
  const auto check = [&](const LiveTensor::Access& tensor) -> absl::StatusOr<Settings> {
    if (tensor->outline() != nullptr) {
      if (reuse == false) return Conflict("it exists, and reuse is false");
      return Redeclare(*tensor->record(), settings);
    }
    if (reuse == true) return NoSuchName();
    RETURN_IF_ERROR(limits_.CheckWindow(settings.window));
    RETURN_IF_ERROR(parts_.count.CheckRoomFor(1));
    return settings;
  };

  Pace pace;
  const Fences::Pass pass(parts_.fences, Region::Key(KeyOf(name)));
  ASSIGN_OR_RETURN(const Target target,
                   Annotate(OpenChecked(*parts_.cache.Get(kCurrent, KeyOf(name)),
                                        {.freshness = FreshNow(), .will_edit = true}, pace, check),
                            label));
  LiveTensor::Change change =
      Prepare(target, name, {settings.recipe, settings.description}, NextCreateTimes(1));
  const bool creates = change.birth.has_value();
  change.must_be_new = creates && reuse.has_value();
  AfterCommit<bool> declared = {.finish = [creates] { return creates; }};
  {
    Journal::Append append(parts_.journal);
    RETURN_IF_ERROR(Annotate(target.tensor->CheckNothingLost(), label));
    target.tensor->Append(change, append);
    declared.commit = append.commit();
  }
  target.tensor->Apply(change, /*keep_contents=*/false);
  parts_.journal.CommitNow();
  return declared;
}

// `outline` is null if the values would create the tensor.
absl::Status Editor::CheckRoom(const Outline* outline, const Settings& settings,
                               std::optional<int64_t> step, const Counts& added,
                               int64_t channel_count) {
  const int64_t max_bytes = parts_.cache.max_tensor_bytes();
  if (outline != nullptr) return outline->CheckRoomFor(step, added, channel_count, max_bytes);
  RETURN_IF_ERROR(parts_.count.CheckRoomFor(1));
  return Outline({.settings = settings}, {}).CheckRoomFor(step, added, channel_count, max_bytes);
}

LiveTensor::Change Editor::Prepare(const Target& target, const std::string& name, Edit edit,
                                   Time created) {
  if (target.tensor->outline() != nullptr) return target.tensor->Prepare(std::move(edit), {});
  parts_.count.Add(1);
  return target.tensor->Prepare(std::move(edit), Outline({name, target.settings}, created));
}

// The first of `count` times in a row. No two tensors get the same, so they keep their order.
Time Editor::NextCreateTimes(int64_t count) {
  const Time now = clock_();
  const std::lock_guard lock(times_mu_);
  const Time first = std::max(now, last_created_ + Time::duration(1));
  last_created_ = first + Time::duration(count - 1);
  return first;
}

}  // namespace calibrant
