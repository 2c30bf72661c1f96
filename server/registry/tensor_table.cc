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

absl::StatusOr<TensorState*> TensorTable::Find(std::string_view name) {
  if (const auto found = cache_.find(KeyOf(name)); found != cache_.end()) return &found->second;
  ASSIGN_OR_RETURN(std::optional<TensorRecord> record, store_.FindTensor(KeyOf(name)));
  if (!record) return nullptr;
  ASSIGN_OR_RETURN(const auto rows, store_.LoadWindow(record->id));
  ASSIGN_OR_RETURN(TensorState state, TensorState::Load(*std::move(record), rows));
  return &Insert(std::move(state));
}

absl::StatusOr<bool> TensorTable::Declare(const std::string& name, const Settings& settings,
                                          std::optional<bool> reuse) {
  ASSIGN_OR_RETURN(TensorState* const state, Find(name));
  if (state == nullptr) {
    if (reuse == true) return NotFound("no such name");
    changed_.insert(&Insert(TensorState({++last_id_, name, settings})));
    return true;
  }
  if (reuse == false) return Conflict("it exists, and reuse is false");
  ASSIGN_OR_RETURN(const Settings declared, Redeclare(state->record(), settings));
  state->set_recipe(declared.recipe);
  changed_.insert(state);
  return false;
}

absl::StatusOr<Admission> TensorTable::Admit(const BatchHeader& header) {
  ASSIGN_OR_RETURN(const TensorState* const state, Find(header.name));
  ASSIGN_OR_RETURN(BatchPlan plan, PlanBatch(header, RecordOf(state)));
  return Admission{std::move(plan), state == nullptr ? 0 : state->record().id};
}

absl::StatusOr<Effect> TensorTable::Apply(const BatchHeader& header, const Admission& admission,
                                          std::optional<Observation> observation) {
  ASSIGN_OR_RETURN(TensorState * state, Find(header.name));
  if (admission.tensor_id != 0 && (state == nullptr || state->record().id != admission.tensor_id)) {
    return NotFound("it was deleted while the batch was on its way");
  }
  ASSIGN_OR_RETURN(const BatchPlan plan, PlanBatch(header, RecordOf(state)));
  if (!GatherAlike(plan, admission.plan)) {
    return Conflict("it was declared with {} while the batch was on its way",
                    plan.settings.ToString());
  }

  TensorState fresh({.id = last_id_ + 1, .name = header.name, .settings = plan.settings});
  if (state == nullptr) state = &fresh;
  if (NeedsData(header, admission.plan.recipe) &&
      !state->WouldHaveData(header.step, observation ? observation->summary : Summary())) {
    return NoData("it has no finite values to take a range from");
  }

  Effect effect;
  if (observation) {
    if (state == &fresh) {
      ++last_id_;
      state = &Insert(std::move(fresh));
    }
    state->set_recipe(plan.settings.recipe);
    effect.late = state->Observe(header.step, *std::move(observation));
    changed_.insert(state);
  }
  if (header.quantize) effect.reading = state->Read(/*with_histograms=*/false);
  return effect;
}

std::vector<CommitGroup::TensorChange> TensorTable::TakeChanges() {
  std::vector<CommitGroup::TensorChange> changes;
  for (TensorState* state : std::exchange(changed_, {})) changes.push_back(state->TakeChanges());
  return changes;
}

void TensorTable::ForgetIf(const std::function<bool(std::string_view key)>& should_forget) {
  for (auto entry = cache_.begin(); entry != cache_.end();) {
    if (should_forget(entry->first)) {
      changed_.erase(&entry->second);
      entry = cache_.erase(entry);
    } else {
      ++entry;
    }
  }
}

TensorState& TensorTable::Insert(TensorState state) {
  std::string key(KeyOf(state.record().name));
  return cache_.emplace(std::move(key), std::move(state)).first->second;
}

}  // namespace calibrant
