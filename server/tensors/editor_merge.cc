// The editor's merges.
#include <algorithm>
#include <numeric>

#include "common/name.h"
#include "server/state/tiles.h"
#include "server/tensors/editor.h"

namespace calibrant {
namespace {

// Every fence that covers the merge's key or one of its tensors overlaps this prefix.
std::string_view InnermostScopeOf(const MergePlan& plan) {
  if (plan.parts.empty()) return plan.mark.prefix;
  std::string_view prefix = ScopePrefixOf(plan.parts[0].name);
  for (const MergePart& part : plan.parts) {
    while (!part.name.starts_with(prefix))
      prefix = ScopePrefixOf(prefix.substr(0, prefix.size() - 1));
  }
  return prefix;
}

}  // namespace

absl::StatusOr<AfterCommit<MergeOutcome>> Editor::Merge(MergePlan plan) {
  Journal& journal = parts_.journal;
  const std::shared_ptr<void> claim = parts_.claims.Claim(plan.mark);
  const std::string prefix(InnermostScopeOf(plan));
  const Fences::Pass pass(parts_.fences, Region::Scope(prefix));
  const auto conclude = [&](std::shared_ptr<PendingCommit> commit, const MergeOutcome& outcome) {
    journal.CommitNow();
    return AfterCommit<MergeOutcome>{std::move(commit), [outcome] { return outcome; }};
  };
  // A repeat has a commit too, since the one that it repeats may not have reached the standby.
  const auto repeated = [&](bool merged) {
    std::shared_ptr<PendingCommit> commit = Journal::Append(journal).commit();
    return conclude(std::move(commit), {merged});
  };

  ASSIGN_OR_RETURN(const MergeRepeat repeat, FindMerge(parts_.store, plan.mark));
  if (repeat == MergeRepeat::kRequest) return repeated(true);
  const bool scope_has_key = repeat == MergeRepeat::kKey;
  const auto has_key = [&](const MergeMark& mark) -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const MergeRepeat found, FindMerge(parts_.store, mark));
    return found == MergeRepeat::kKey;
  };
  const bool is_empty = plan.parts.empty();
  ASSIGN_OR_RETURN(std::vector<MergeMark> marks, DropRepeatedParts(plan, scope_has_key, has_key));
  if (is_empty ? scope_has_key : plan.parts.empty()) return repeated(false);
  RETURN_IF_ERROR(journal.health().CheckRoom());
  marks.push_back({.request_id = plan.mark.request_id});

  ASSIGN_OR_RETURN(const std::vector<Target> targets, OpenTargets(plan));
  const Arrival arrival = {plan.labels, clock_()};
  const Time created = NextCreateTimes(std::ssize(targets));
  std::vector<LiveTensor::Change> changes;
  for (size_t i = 0; i < targets.size(); ++i) {
    MergePart& part = plan.parts[i];
    Edit edit = {part.settings.recipe, part.settings.description, plan.step, arrival};
    edit.SetSummary(std::move(part.summary));
    for (v1::Tile& tile : part.tiles)
      edit.tiles.push_back({NumberOf(tile), EncodeTile(v1::Tile(std::move(tile)))});
    changes.push_back(Prepare(targets[i], part.name, std::move(edit), created + Time::duration(i)));
  }

  std::shared_ptr<PendingCommit> commit;
  {
    Journal::Append append(journal);
    for (const Target& target : targets) RETURN_IF_ERROR(target.tensor->CheckNothingLost());
    for (size_t i = 0; i < targets.size(); ++i) targets[i].tensor->Append(changes[i], append);
    for (MergeMark& mark : marks) append.Add(std::move(mark));
    append.Hold(claim);
    commit = append.commit();
  }
  MergeOutcome outcome = {.merged = true};
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i].tensor->Apply(changes[i], /*keep_contents=*/false).late)
      outcome.late_names.push_back(plan.parts[i].name);
  }
  return conclude(std::move(commit), outcome);
}

// Locks and checks the tensor of each part.
absl::StatusOr<std::vector<Editor::Target>> Editor::OpenTargets(const MergePlan& plan) {
  const std::vector<MergePart>& parts = plan.parts;
  Pace pace;
  const Freshness freshness = std::max(FreshEnoughToAppend(), parts_.journal.last_conflict());

  // Each is first loaded on its own, so that only a refusal's second look at the store can
  // run under another's lock.
  std::vector<std::shared_ptr<LiveTensor>> tensors;
  for (const MergePart& part : parts) {
    tensors.push_back(parts_.cache.Get(kCurrent, KeyOf(part.name)));
    RETURN_IF_ERROR(
        Annotate(tensors.back()->Open({freshness}, pace).status(), TensorLabel(part.name)));
  }

  // In the order of their keys, so that two merges cannot deadlock.
  std::vector<size_t> order(parts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) -> const std::string& { return tensors[i]->key(); });
  std::vector<std::optional<Target>> opened(parts.size());
  int64_t new_count = 0;
  for (const size_t i : order) {
    const Summary& summary = parts[i].summary;
    const auto check = [&](const LiveTensor::Access& tensor) -> absl::StatusOr<Settings> {
      ASSIGN_OR_RETURN(Settings settings, PlanMergePart(parts[i], tensor->record(), limits_));
      RETURN_IF_ERROR(CheckRoom(tensor->outline(), settings, plan.step, summary.Total(),
                                std::ssize(summary.channels)));
      return settings;
    };
    ASSIGN_OR_RETURN(
        Target target,
        Annotate(OpenChecked(*tensors[i], {.freshness = freshness, .will_edit = true}, pace, check),
                 TensorLabel(parts[i].name)));
    new_count += target.tensor->outline() == nullptr ? 1 : 0;
    opened[i].emplace(std::move(target));
  }
  if (new_count > 0) RETURN_IF_ERROR(parts_.count.CheckRoomFor(new_count));

  std::vector<Target> targets;
  targets.reserve(opened.size());
  for (std::optional<Target>& target : opened) targets.push_back(*std::move(target));
  return targets;
}

}  // namespace calibrant
