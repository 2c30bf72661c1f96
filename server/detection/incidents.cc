#include "server/detection/incidents.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "common/name.h"

namespace calibrant {
namespace {

// A symptom follows from an incident that has spread within so many steps before it.
constexpr int64_t kAftermathSteps = 10;

// A source that is just unlike the others comes and goes. A pause this long does not end it.
constexpr int64_t kDivergencePauseSteps = 128;

// A loss scaler halves its scale at each overflow, and float32 has no more binades above 1.
constexpr int64_t kMostOverflowsInRow = 128;

// Of a symptom and its labels.
constexpr int64_t kSymptomBytes = 512;

// One symptom of one tensor.
struct Case {
  IncidentKind kind() const { return symptom->finding.kind(); }

  // A step reads its weights, runs forward, and then backward. Of one tensor's kinds, the one that
  // says most comes first: a source that stays apart was more than a spike. Steps that no client
  // has numbered are each tensor's own, so those go by time alone.
  auto Place() const {
    using enum IncidentKind;
    constexpr int64_t kLast = std::numeric_limits<int64_t>::max();
    const int phase = tensor->role == Role::kWeight ? 0 : tensor->role == Role::kGradient ? 2 : 1;
    const auto in_run = tensor->stride
                            ? std::tuple(symptom->step, phase, tensor->order.value_or(kLast))
                            : std::tuple(kLast, 0, kLast);
    const int vagueness = kind() == kSpike ? 2 : kind() == kDivergentSource ? 1 : 0;
    return std::tuple(in_run, symptom->time, vagueness, std::string_view(tensor->name));
  }

  const TensorSymptoms* tensor;
  const Symptom* symptom;
};

// An incident while its symptoms are gathered, in the order of their places.
class OpenIncident {
 public:
  explicit OpenIncident(const Case& cause) : cause_(cause), affected_{cause.tensor} {
    Extend(cause);
  }

  const Case& cause() const { return cause_; }

  // After the aftermath, a model's layer still follows from a like symptom that has lasted.
  bool Explains(const Case& next) const {
    const Symptom& first = *cause_.symptom;
    const Symptom& symptom = *next.symptom;
    if (first.time < symptom.attempt || symptom.time < first.attempt) return false;
    if (std::abs(symptom.step - spread_at_) <= kAftermathSteps) return true;
    const auto like = groups_.find(KeyOfGroup(next));
    const int64_t pause =
        next.kind() == IncidentKind::kDivergentSource ? kDivergencePauseSteps : kAftermathSteps;
    return like != groups_.end() && symptom.step <= like->second.last_step + pause &&
           (next.tensor->order || affected_.contains(next.tensor));
  }

  void Add(const Case& next) {
    if (affected_.insert(next.tensor).second && followers_.size() < Diagnosis::kMaxFollowers) {
      followers_.push_back(
          {next.tensor->name, next.kind(), next.symptom->step, next.symptom->finding.ToString()});
    }
    if (!next.symptom->finding.is_doubtful) Extend(next);
  }

  Diagnosis Conclude() && {
    const Symptom& first = *cause_.symptom;
    return {{.kind = cause_.kind(),
             .name = cause_.tensor->name,
             .step = first.step,
             .labels = first.labels,
             .time = first.time,
             .finding = first.finding.ToString(),
             .source_count = std::max<int64_t>(first.source_count, 1),
             .affected_count = std::ssize(affected_) - 1,
             .last_step = last_step_},
            cause_.tensor->run,
            std::move(followers_)};
  }

 private:
  // Its symptoms of one kind and one source. A NaN crosses between sources, and so is of none.
  struct Group {
    std::set<const TensorSymptoms*> tensors;
    int64_t last_step = 0;
  };

  static std::pair<IncidentKind, Labels> KeyOfGroup(const Case& each) {
    const bool is_shared =
        each.kind() == IncidentKind::kNonFinite || each.symptom->source_count > 1;
    return {each.kind(), is_shared ? Labels() : each.symptom->labels};
  }

  // A symptom that only comes again is no spreading, or it would hide all that comes later.
  void Extend(const Case& next) {
    Group& group = groups_[KeyOfGroup(next)];
    if (group.tensors.insert(next.tensor).second) spread_at_ = next.symptom->step;
    group.last_step = std::max(group.last_step, next.symptom->last_step);
    last_step_ = std::max(last_step_, group.last_step);
  }

  Case cause_;
  std::set<const TensorSymptoms*> affected_;  // With the cause.
  std::vector<Diagnosis::Follower> followers_;
  std::map<std::pair<IncidentKind, Labels>, Group> groups_;
  int64_t spread_at_ = 0;
  int64_t last_step_ = 0;
};

// What may be harmless is a cause only if harm has come of it. `harm_steps` are those at which a
// symptom of non-finite values has begun, beyond doubt.
bool MayBeCause(const Case& each, const std::set<int64_t>& harm_steps) {
  const Symptom& symptom = *each.symptom;
  if (!symptom.finding.is_doubtful) return true;
  const auto harm = harm_steps.lower_bound(symptom.step);
  const auto has_harmed_within = [&](int64_t steps) {
    return harm != harm_steps.end() && *harm - symptom.step <= steps;
  };
  // Infinities that have once passed for a mask are one.
  if (each.tensor->role != Role::kGradient)
    return &symptom == each.tensor->all.data() && has_harmed_within(0);
  return has_harmed_within(each.tensor->stride.value_or(1)) ||
         symptom.last_step - symptom.step >= kMostOverflowsInRow;
}

std::vector<OpenIncident> IncidentsOfRun(std::vector<Case>& cases) {
  std::ranges::sort(cases, {}, &Case::Place);
  std::set<int64_t> harm_steps;
  for (const Case& each : cases) {
    if (each.kind() == IncidentKind::kNonFinite && !each.symptom->finding.is_doubtful)
      harm_steps.insert(each.symptom->step);
  }
  std::vector<OpenIncident> incidents;
  for (const Case& each : cases) {
    const auto cause =
        std::find_if(incidents.rbegin(), incidents.rend(),
                     [&](const OpenIncident& known) { return known.Explains(each); });
    if (cause != incidents.rend()) {
      cause->Add(each);
    } else if (MayBeCause(each, harm_steps)) {
      if (incidents.size() == kMaxIncidentsInRun)
        incidents.erase(incidents.begin() + kMaxIncidentsInRun / 2);
      incidents.emplace_back(each);
    }
  }
  return incidents;
}

}  // namespace

TensorSymptoms::TensorSymptoms(std::string name, const Description& description,
                               const Monitor& monitor)
    : name(std::move(name)),
      run(RunOf(this->name, description)),
      role(description.role),
      order(description.order),
      stride(monitor.Stride()),
      all(monitor.Symptoms(description)) {}

int64_t TensorSymptoms::Bytes() const {
  return 2 * std::ssize(name) + std::ssize(all) * kSymptomBytes;
}

std::string_view RunOf(std::string_view name, const Description& description) {
  const bool has_slashes = description.module.find('/') != std::string::npos;
  const size_t module = has_slashes ? name.rfind("/" + description.module) : std::string::npos;
  return module == std::string::npos ? ScopePrefixOf(name) : name.substr(0, module + 1);
}

std::vector<Diagnosis> Diagnose(std::span<const TensorSymptoms* const> tensors) {
  std::map<std::string_view, std::vector<Case>> runs;
  for (const TensorSymptoms* tensor : tensors) {
    for (const Symptom& symptom : tensor->all) runs[tensor->run].push_back({tensor, &symptom});
  }
  std::vector<OpenIncident> incidents;
  for (auto& [run, cases] : runs)
    std::ranges::move(IncidentsOfRun(cases), std::back_inserter(incidents));
  std::ranges::stable_sort(incidents, {}, [](const auto& each) { return each.cause().Place(); });
  std::vector<Diagnosis> diagnoses;
  diagnoses.reserve(incidents.size());
  for (OpenIncident& each : incidents) diagnoses.push_back(std::move(each).Conclude());
  return diagnoses;
}

}  // namespace calibrant
