#include "server/detection/symptom.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <tuple>

namespace calibrant {
namespace {

constexpr ptrdiff_t kLandmarksAtEachEnd = 4;

std::string Factor(double value) {
  return value >= 10 && value < 1e6 ? fmt::format("{:.0f}", value) : fmt::format("{:.2g}", value);
}

// Two sources that both stray from the rest are two symptoms. Anything else spreads among sources.
bool AreAlike(const Symptom& a, const Symptom& b) {
  const IncidentKind kind = a.finding.kind();
  return kind == b.finding.kind() && a.finding.is_doubtful == b.finding.is_doubtful &&
         a.attempt == b.attempt && (kind != IncidentKind::kDivergentSource || a.labels == b.labels);
}

// On a tie `known` stays the first, as it was reported first.
Symptom Union(const Symptom& known, const Symptom& added) {
  Symptom both = added.step < known.step ? added : known;
  both.last_step = std::max(known.last_step, added.last_step);
  if (added.step == known.step && added.labels != known.labels)
    both.source_count += added.source_count;
  return both;
}

}  // namespace

IncidentKind Finding::kind() const {
  switch (evidence) {
    case Evidence::kNonFinite: return IncidentKind::kNonFinite;
    case Evidence::kSize:
    case Evidence::kGrowth:
    case Evidence::kPeak: return IncidentKind::kSpike;
    case Evidence::kConstant:
    case Evidence::kFaded: return IncidentKind::kCollapse;
    case Evidence::kOtherSpread:
    case Evidence::kOtherMean: break;
  }
  return IncidentKind::kDivergentSource;
}

std::string Finding::ToString() const {
  switch (evidence) {
    case Evidence::kNonFinite:
      return fmt::format("had {:.0f} NaN or infinite value{}", value, value == 1 ? "" : "s");
    case Evidence::kSize: return fmt::format("rose to {} times its usual size", Factor(value));
    case Evidence::kPeak:
      return fmt::format("had a value {} times its usual largest", Factor(value));
    case Evidence::kGrowth:
      return fmt::format("had grown to {} times its former size", Factor(value));
    case Evidence::kConstant:
      return value == 0 ? "went to all zeros" : fmt::format("went to a constant {:.4g}", value);
    case Evidence::kFaded:
      return fmt::format("fell to 1/{} of its usual spread", Factor(1 / value));
    case Evidence::kOtherSpread:
      if (value == 0) return "was constant, unlike the other sources,";
      return fmt::format("had {} times the spread of the other sources", Factor(value));
    case Evidence::kOtherMean: break;
  }
  return fmt::format("lay {} standard deviations {} the other sources", Factor(std::abs(value)),
                     value > 0 ? "above" : "below");
}

bool Landmarks::IsNear(int64_t step) const {
  return std::ranges::any_of(steps_, [&](int64_t each) { return std::abs(each - step) <= kReach; });
}

void SymptomLog::Add(Symptom symptom) {
  std::erase_if(symptoms_, [&](const Symptom& known) {
    const bool overlaps = known.step <= symptom.last_step && symptom.step <= known.last_step;
    if (!overlaps || !AreAlike(known, symptom)) return false;
    symptom = Union(known, symptom);
    return true;
  });
  const auto place = std::ranges::upper_bound(symptoms_, symptom.step, {}, &Symptom::step);
  symptoms_.insert(place, std::move(symptom));
  if (symptoms_.size() > kMaxSymptoms) MakeRoom();
}

void SymptomLog::MakeRoom() {
  const auto is_doubtful = [](const Symptom& each) { return each.finding.is_doubtful; };
  // A doubtful symptom may yet be confirmed by the next, so the newest stay.
  const auto newest = symptoms_.end() - 2 * kLandmarksAtEachEnd;
  if (const auto found = std::find_if(symptoms_.begin(), newest, is_doubtful); found != newest) {
    symptoms_.erase(found);
    return;
  }
  const auto loss_of = [](auto each) {
    const Symptom& before = *std::prev(each);
    return std::tuple(!AreAlike(before, *each), each->finding.kind() == IncidentKind::kNonFinite,
                      each->step - before.last_step);
  };
  auto nearest = symptoms_.begin() + kLandmarksAtEachEnd;
  for (auto each = nearest; each != newest; ++each)
    nearest = loss_of(each) < loss_of(nearest) ? each : nearest;
  if (Symptom& before = *std::prev(nearest); AreAlike(before, *nearest))
    before.last_step = std::max(before.last_step, nearest->last_step);
  symptoms_.erase(nearest);
}

Landmarks SymptomLog::landmarks() const {
  std::vector<int64_t> steps;
  for (const Symptom& each : symptoms_) {
    if (!each.finding.is_doubtful) steps.push_back(each.step);
  }
  if (std::ssize(steps) > 2 * kLandmarksAtEachEnd)
    steps.erase(steps.begin() + kLandmarksAtEachEnd, steps.end() - kLandmarksAtEachEnd);
  return Landmarks(std::move(steps));
}

}  // namespace calibrant
