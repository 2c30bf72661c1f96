#include "server/registry/tensor_table.h"

#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

const TensorRecord* RecordOf(const TensorState* state) {
  return state == nullptr ? nullptr : &state->record();
}

bool NeedsData(const BatchHeader& header, const Recipe& recipe) {
  return header.quantize && recipe.method != Method::kFixed && ElementCount(header.shape) > 0;
}

}  // namespace

absl::StatusOr<int64_t> SnapshotId(Store& store, std::string_view key, std::string_view tag) {
  if (tag.empty()) return kCurrent;
  ASSIGN_OR_RETURN(const std::optional<int64_t> id, store.FindSnapshot(key, tag));
  if (!id) return NotFound("no snapshot {} holds it", Printable(tag));
  return *id;
}

absl::StatusOr<TensorState*> TensorTable::Find(std::string_view name, std::string_view snapshot) {
  const std::string_view key = KeyOf(name);
  ASSIGN_OR_RETURN(const int64_t snapshot_id, SnapshotId(store_, key, snapshot));
  auto& names = cache_[snapshot_id];
  if (const auto found = names.find(key); found != names.end()) return &found->second;
  ASSIGN_OR_RETURN(std::optional<TensorRecord> record, store_.FindTensor(snapshot_id, key));
  if (!record && snapshot_id != kCurrent)
    return NotFound("it is not in snapshot {}", Printable(snapshot));
  if (!record) return nullptr;
  ASSIGN_OR_RETURN(const auto rows, store_.LoadWindow(record->id));
  ASSIGN_OR_RETURN(TensorState state, TensorState::Load(*std::move(record), rows));
  return &Insert(snapshot_id, std::move(state));
}

absl::StatusOr<bool> TensorTable::Declare(const std::string& name, const Settings& settings,
                                          std::optional<bool> reuse) {
  ASSIGN_OR_RETURN(TensorState* const state, Find(name));
  if (state == nullptr) {
    if (reuse == true) return NoSuchName();
    ASSIGN_OR_RETURN(const int64_t id, NextId());
    changed_.insert(&Insert(kCurrent, TensorState({id, name, settings})));
    return true;
  }
  if (reuse == false) return Conflict("it exists, and reuse is false");
  ASSIGN_OR_RETURN(const Settings declared, Redeclare(state->record(), settings));
  state->set_recipe(declared.recipe);
  changed_.insert(state);
  return false;
}

absl::StatusOr<Admission> TensorTable::Admit(const BatchHeader& header) {
  ASSIGN_OR_RETURN(const TensorState* const state, Find(header.name, header.snapshot));
  ASSIGN_OR_RETURN(BatchPlan plan, PlanBatch(header, RecordOf(state)));
  return Admission{std::move(plan), state == nullptr ? 0 : state->record().id};
}

absl::StatusOr<Effect> TensorTable::Apply(const BatchHeader& header, const Admission& admission,
                                          std::optional<Observation> observation) {
  ASSIGN_OR_RETURN(TensorState * state, Find(header.name, header.snapshot));
  if (admission.tensor_id != 0 && (state == nullptr || state->record().id != admission.tensor_id)) {
    return NotFound("it was deleted or restored while the batch was on its way");
  }
  ASSIGN_OR_RETURN(const BatchPlan plan, PlanBatch(header, RecordOf(state)));
  if (!GatherAlike(plan, admission.plan)) {
    return Conflict("it was declared with {} while the batch was on its way",
                    plan.settings.ToString());
  }

  std::optional<TensorState> fresh;
  if (state == nullptr) {
    ASSIGN_OR_RETURN(const int64_t id, NextId());
    state = &fresh.emplace(TensorRecord{id, header.name, plan.settings});
  }
  if (NeedsData(header, admission.plan.recipe) &&
      !state->WouldHaveData(header.step, observation ? observation->summary : Summary())) {
    return NoData("it has no finite values to take a range from");
  }

  Effect effect;
  if (observation) {
    if (fresh) state = &Insert(kCurrent, *std::move(fresh));
    state->set_recipe(plan.settings.recipe);
    effect.late = state->Observe(header.step, *std::move(observation));
    changed_.insert(state);
  }
  if (header.quantize) effect.reading = state->ReadFor(admission.plan.recipe);
  return effect;
}

absl::StatusOr<std::vector<std::string>> TensorTable::Merge(std::optional<int64_t> step,
                                                            std::vector<MergePart> parts) {
  // All that can fail comes first.
  struct Target {
    TensorState* state;
    int64_t new_id;
  };
  std::vector<Target> targets;
  for (MergePart& part : parts) {
    const std::string label = TensorLabel(part.name);
    ASSIGN_OR_RETURN(TensorState* const state, Annotate(Find(part.name), label));
    ASSIGN_OR_RETURN(part.settings, Annotate(PlanMergePart(part, RecordOf(state)), label));
    ASSIGN_OR_RETURN(const int64_t id, state == nullptr ? NextId() : 0);
    targets.push_back({state, id});
  }

  std::vector<std::string> late_names;
  for (size_t i = 0; i < parts.size(); ++i) {
    MergePart& part = parts[i];
    TensorState* state = targets[i].state;
    if (state == nullptr)
      state = &Insert(kCurrent, TensorState({targets[i].new_id, part.name, part.settings}));
    state->set_recipe(part.settings.recipe);
    if (state->Observe(step, {std::move(part.summary)})) late_names.push_back(part.name);
    changed_.insert(state);
  }
  return late_names;
}

std::vector<CommitGroup::TensorChange> TensorTable::TakeChanges() {
  std::vector<CommitGroup::TensorChange> changes;
  for (TensorState* state : std::exchange(changed_, {})) changes.push_back(state->TakeChanges());
  return changes;
}

void TensorTable::ForgetIf(const std::function<bool(std::string_view key)>& should_forget) {
  auto& names = cache_[kCurrent];
  for (auto entry = names.begin(); entry != names.end();) {
    if (should_forget(entry->first)) {
      changed_.erase(&entry->second);
      entry = names.erase(entry);
    } else {
      ++entry;
    }
  }
}

TensorState& TensorTable::Insert(int64_t snapshot_id, TensorState state) {
  std::string key(KeyOf(state.record().name));
  return cache_[snapshot_id].emplace(std::move(key), std::move(state)).first->second;
}

absl::StatusOr<int64_t> TensorTable::NextId() {
  if (!ids_known_) {
    ASSIGN_OR_RETURN(const int64_t stored, store_.LastTensorId());
    last_id_ = std::max(last_id_, stored);
    ids_known_ = true;
  }
  return ++last_id_;
}

}  // namespace calibrant
