#include "server/detection/incidents.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "common/name.h"

namespace calibrant {
namespace {

// A symptom that begins within so many steps of an incident's latest follows from it.
constexpr int64_t kAftermathSteps = 10;

// A loss scaler halves its scale at each overflow, and float32 has no more binades above 1.
constexpr int64_t kMostOverflowsInRow = 128;

// Of a symptom and its labels.
constexpr int64_t kSymptomBytes = 512;

struct Case {
  IncidentKind kind() const { return symptom->finding.kind(); }

  // A step reads its weights, runs forward, and then backward. Of one tensor's kinds, the one that
  // says most comes first: a source that stays apart was more than a spike.
  auto Place() const {
    using enum IncidentKind;
    const int phase = patient->role == Role::kWeight ? 0 : patient->role == Role::kGradient ? 2 : 1;
    const int rank = kind() == kSpike ? 2 : kind() == kDivergentSource ? 1 : 0;
    return std::tuple(symptom->step, phase,
                      patient->order.value_or(std::numeric_limits<int64_t>::max()), symptom->time,
                      rank, std::string_view(patient->name));
  }

  const Patient* patient;
  const Symptom* symptom;
};

// An incident while its symptoms are gathered, in the order of their places.
class Outbreak {
 public:
  explicit Outbreak(const Case& cause) : cause_(cause), seen_{cause.patient} { Extend(cause); }

  const Case& cause() const { return cause_; }

  // After the aftermath, a model's layer still follows from a symptom of its kind that lasts.
  bool Explains(const Case& next) const {
    if (next.symptom->step - latest_onset_ <= kAftermathSteps) return true;
    const auto lasting = lasts_until_.find(StrainOf(next));
    return lasting != lasts_until_.end() && next.symptom->step <= lasting->second &&
           (next.patient->order || seen_.contains(next.patient));
  }

  void Add(const Case& next) {
    if (seen_.insert(next.patient).second && followers_.size() < Diagnosis::kMaxFollowers) {
      followers_.push_back(
          {next.patient->name, next.kind(), next.symptom->step, next.symptom->finding.ToString()});
    }
    if (!next.symptom->finding.is_doubtful) Extend(next);
  }

  Diagnosis Conclude() && {
    const Symptom& first = *cause_.symptom;
    return {{.kind = cause_.kind(),
             .name = cause_.patient->name,
             .step = first.step,
             .labels = first.labels,
             .time = first.time,
             .finding = first.finding.ToString(),
             .source_count = std::max<int64_t>(first.source_count, 1),
             .affected_count = std::ssize(seen_) - 1,
             .last_step = last_step_},
            cause_.patient->run,
            std::move(followers_)};
  }

 private:
  // The kind, and for a divergent source which one.
  using Strain = std::pair<IncidentKind, Labels>;

  static Strain StrainOf(const Case& each) {
    const bool is_of_source = each.kind() == IncidentKind::kDivergentSource;
    return {each.kind(), is_of_source ? each.symptom->labels : Labels()};
  }

  void Extend(const Case& next) {
    int64_t& until = lasts_until_[StrainOf(next)];
    until = std::max(until, next.symptom->last_step);
    last_step_ = std::max(last_step_, until);
    latest_onset_ = next.symptom->step;
  }

  Case cause_;
  std::set<const Patient*> seen_;
  std::vector<Diagnosis::Follower> followers_;
  std::map<Strain, int64_t> lasts_until_;
  int64_t latest_onset_ = 0;
  int64_t last_step_ = 0;
};

// A doubtful symptom is a cause if it has done harm by the next step, or is an overflow without
// end.
bool MayBeCause(const Case& each, const std::set<int64_t>& non_finite_steps) {
  const Symptom& symptom = *each.symptom;
  if (!symptom.finding.is_doubtful) return true;
  return non_finite_steps.contains(symptom.step) || non_finite_steps.contains(symptom.step + 1) ||
         (each.patient->role == Role::kGradient &&
          symptom.last_step - symptom.step >= kMostOverflowsInRow);
}

std::vector<Outbreak> OutbreaksOfRun(std::vector<Case>& cases) {
  std::ranges::sort(cases, {}, &Case::Place);
  std::set<int64_t> non_finite_steps;  // At which such a symptom began, beyond doubt.
  for (const Case& each : cases) {
    if (each.kind() == IncidentKind::kNonFinite && !each.symptom->finding.is_doubtful)
      non_finite_steps.insert(each.symptom->step);
  }
  std::vector<Outbreak> outbreaks;
  for (const Case& each : cases) {
    const auto cause = std::find_if(outbreaks.rbegin(), outbreaks.rend(),
                                    [&](const Outbreak& known) { return known.Explains(each); });
    if (cause != outbreaks.rend()) {
      cause->Add(each);
    } else if (MayBeCause(each, non_finite_steps)) {
      if (outbreaks.size() == kMaxIncidentsInRun)
        outbreaks.erase(outbreaks.begin() + kMaxIncidentsInRun / 2);
      outbreaks.emplace_back(each);
    }
  }
  return outbreaks;
}

}  // namespace

Patient::Patient(std::string name, const Description& description, std::vector<Symptom> symptoms)
    : name(std::move(name)),
      run(RunOf(this->name, description)),
      role(description.role),
      order(description.order),
      symptoms(std::move(symptoms)) {}

int64_t Patient::Bytes() const {
  return 2 * std::ssize(name) + std::ssize(symptoms) * kSymptomBytes;
}

std::string_view RunOf(std::string_view name, const Description& description) {
  const bool has_slashes = description.module.find('/') != std::string::npos;
  const size_t module = has_slashes ? name.rfind("/" + description.module) : std::string::npos;
  return module == std::string::npos ? ScopePrefixOf(name) : name.substr(0, module + 1);
}

std::vector<Diagnosis> Diagnose(std::span<const Patient* const> patients) {
  std::map<std::string_view, std::vector<Case>> runs;
  for (const Patient* patient : patients) {
    for (const Symptom& symptom : patient->symptoms)
      runs[patient->run].push_back({patient, &symptom});
  }
  std::vector<Outbreak> outbreaks;
  for (auto& [run, cases] : runs)
    std::ranges::move(OutbreaksOfRun(cases), std::back_inserter(outbreaks));
  std::ranges::stable_sort(outbreaks, {},
                           [](const Outbreak& each) { return each.cause().Place(); });
  std::vector<Diagnosis> diagnoses;
  diagnoses.reserve(outbreaks.size());
  for (Outbreak& each : outbreaks) diagnoses.push_back(std::move(each).Conclude());
  return diagnoses;
}

}  // namespace calibrant
