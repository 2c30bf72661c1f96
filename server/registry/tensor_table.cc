// The table's rules for changing names.
#include "server/registry/tensor_table.h"

#include <algorithm>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

using Ptr = TensorCache::Ptr;

// Other servers' new names are noticed this late.
constexpr std::chrono::seconds kRecountTime(10);

const TensorRecord* RecordOf(const Ptr& tensor) {
  return tensor == nullptr ? nullptr : &tensor->state.record();
}

bool NeedsData(const BatchHeader& header, const Recipe& recipe) {
  return header.quantize && recipe.method != Method::kFixed && ElementCount(header.shape) > 0;
}

// Gives a failed `check` a second try, on what a shared store has now.
template <typename Check>
auto Confirmed(const Store& store, Freshness wanted, const Check& check) {
  auto result = check(wanted);
  if (result.ok() || !store.shared() || absl::IsUnavailable(result.status())) return result;
  return check(Freshness::Now());
}

}  // namespace

absl::StatusOr<bool> TensorTable::Declare(const std::string& name, const Settings& settings,
                                          std::optional<bool> reuse, Time now) {
  ASSIGN_OR_RETURN(Ptr tensor, Find(name, "", Freshness::Now()));
  const bool creates = tensor == nullptr;
  if (creates) {
    if (reuse == true) return NoSuchName();
    RETURN_IF_ERROR(limits_.CheckWindow(settings.window));
    RETURN_IF_ERROR(CheckRoomForNames(1));
    tensor = Create(name, settings, now);
    tensor->must_be_new = reuse.has_value();
  } else {
    if (reuse == false) return Conflict("it exists, and reuse is false");
    RETURN_IF_ERROR(Redeclare(tensor->state.record(), settings).status());
  }
  Change(tensor, {settings.recipe, settings.description});
  return creates;
}

absl::StatusOr<Admission> TensorTable::Admit(const BatchHeader& header, Freshness wanted) {
  return Confirmed(store_, wanted, [&](Freshness each) { return Plan(header, each); });
}

absl::StatusOr<Effect> TensorTable::Apply(const BatchHeader& header, const Admission& admission,
                                          std::optional<Observation> observation, Freshness wanted,
                                          Time time) {
  const Summary none;
  ASSIGN_OR_RETURN(Admission now, Confirmed(store_, wanted, [&](Freshness each) {
                     return Recheck(header, admission, observation ? observation->summary : none,
                                    each);
                   }));
  Effect effect;
  if (observation) {
    if (now.tensor == nullptr) now.tensor = Create(header.name, now.plan.settings, time);
    effect.late = Change(now.tensor, {header.settings ? header.settings->recipe : std::nullopt,
                                      header.description,
                                      header.step,
                                      *std::move(observation),
                                      {header.labels, time}});
  }
  if (header.quantize) {
    const Recipe& recipe = admission.plan.recipe;
    effect.reading = now.tensor != nullptr
                         ? now.tensor->state.ReadFor(recipe)
                         : TensorState({0, header.name, now.plan.settings}).ReadFor(recipe);
  }
  return effect;
}

absl::StatusOr<Admission> TensorTable::Plan(const BatchHeader& header, Freshness wanted) {
  ASSIGN_OR_RETURN(Ptr tensor, Find(header.name, header.snapshot, wanted));
  ASSIGN_OR_RETURN(BatchPlan plan, PlanBatch(header, RecordOf(tensor), limits_));
  if (tensor == nullptr && header.observe) RETURN_IF_ERROR(CheckRoomForNames(1));
  return Admission{std::move(plan), std::move(tensor)};
}

absl::StatusOr<Admission> TensorTable::Recheck(const BatchHeader& header,
                                               const Admission& admission, const Summary& summary,
                                               Freshness wanted) {
  absl::StatusOr<Admission> now = Plan(header, wanted);
  if (admission.tensor != nullptr && admission.tensor->gone) {
    const int64_t id = RecordOf(admission.tensor)->id;
    if (id == 0) return Unavailable("the commit that was to create it has failed");
    ASSIGN_OR_RETURN(const Ptr found, Find(header.name, header.snapshot, wanted));
    if (found == nullptr || RecordOf(found)->id != id) {
      // A name that was not verified may have gone before the batch was sent.
      if (store_.shared() && !header.chunked) return Unavailable("it was deleted or restored");
      return NotFound("it was deleted or restored while the batch was on its way");
    }
  }
  RETURN_IF_ERROR(now.status());
  if (!GatherAlike(now->plan, admission.plan)) {
    if (store_.shared() && !header.chunked) return Unavailable("it was declared meanwhile");
    return Conflict("it was declared with {} while the batch was on its way",
                    now->plan.settings.ToString());
  }
  if (now->tensor != nullptr) RETURN_IF_ERROR(now->tensor->state.CheckRoomFor(summary));
  if (NeedsData(header, admission.plan.recipe) &&
      !(now->tensor != nullptr ? now->tensor->state.WouldHaveData(header.step, summary)
                               : summary.Total().count > 0)) {
    return NoData("it has no finite values to take a range from");
  }
  return now;
}

absl::StatusOr<std::vector<std::string>> TensorTable::Merge(std::optional<int64_t> step,
                                                            std::vector<MergePart> parts,
                                                            const Arrival& arrival) {
  // All that can fail comes first.
  const Freshness wanted = Freshness::For({});
  std::vector<Admission> targets;
  for (const MergePart& part : parts) {
    const auto plan = [&](Freshness each) -> absl::StatusOr<Admission> {
      ASSIGN_OR_RETURN(Ptr tensor, Find(part.name, "", each));
      ASSIGN_OR_RETURN(Settings settings, PlanMergePart(part, RecordOf(tensor), limits_));
      if (tensor != nullptr) RETURN_IF_ERROR(tensor->state.CheckRoomFor(part.summary));
      return Admission{{std::move(settings)}, std::move(tensor)};
    };
    ASSIGN_OR_RETURN(targets.emplace_back(),
                     Annotate(Confirmed(store_, wanted, plan), TensorLabel(part.name)));
  }
  if (const int64_t count = std::ranges::count(targets, Ptr(), &Admission::tensor); count > 0)
    RETURN_IF_ERROR(CheckRoomForNames(count));

  std::vector<std::string> late_names;
  for (size_t i = 0; i < parts.size(); ++i) {
    MergePart& part = parts[i];
    Ptr& tensor = targets[i].tensor;
    if (tensor == nullptr) tensor = Create(part.name, targets[i].plan.settings, arrival.time);
    if (Change(tensor, {part.settings.recipe,
                        part.settings.description,
                        step,
                        {std::move(part.summary)},
                        arrival}))
      late_names.push_back(part.name);
  }
  return late_names;
}

absl::Status TensorTable::CheckRoomForNames(int64_t count) {
  const auto now = Freshness::Clock::now();
  if (!name_count_ || (store_.shared() && now - names_counted_ > kRecountTime)) {
    ASSIGN_OR_RETURN(name_count_, store_.CountNames());
    names_counted_ = now;
    for (const Ptr& tensor : changed_) *name_count_ += RecordOf(tensor)->id == 0 ? 1 : 0;
    for (const Committing& each : committing_)
      *name_count_ += RecordOf(each.tensor)->id == 0 && !each.tensor->changed ? 1 : 0;
  }
  return limits_.CheckNames(*name_count_ + count);
}

Ptr TensorTable::Create(const std::string& name, const Settings& settings, Time now) {
  last_created_ = std::max(now, last_created_ + Time::duration(1));  // A merge's keep their order.
  Ptr tensor = std::make_shared<CachedTensor>(
      CachedTensor{TensorState({0, name, settings}, last_created_), Freshness::Now()});
  cache_.Insert(kCurrent, tensor);
  if (name_count_) ++*name_count_;
  return tensor;
}

bool TensorTable::Change(const Ptr& tensor, Edit edit) {
  if (!std::exchange(tensor->changed, true)) {
    changed_.push_back(tensor);
    pinned_bytes_ += tensor->state.Bytes();
  }
  if (const Counts values = edit.observation.summary.Total(); values != Counts())
    sources_.Add(tensor->state.record().name, edit.arrival, values);
  open_bytes_ += edit.Bytes();
  if (store_.shared()) tensor->edits.push_back(edit);
  return tensor->state.Apply(std::move(edit));
}

}  // namespace calibrant
