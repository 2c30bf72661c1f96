#include "server/detection/other_sources.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace calibrant {
namespace {

constexpr size_t kLeastSources = 3;
constexpr size_t kLeastStepsInRow = 5;

// A source strays if it is further from the median than so many times the sources' usual distance,
constexpr double kDistanceFactor = 8;

// and than this: a ratio of 1.5 in the spread, or half a standard deviation in the mean.
constexpr double kLeastSpreadDistance = 0.405;
constexpr double kLeastMeanDistance = 0.5;

// It reorders `values`, of which there is at least one.
double Median(std::vector<double>& values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return values.size() % 2 == 1 ? *middle
                                : (*std::max_element(values.begin(), middle) + *middle) / 2;
}

// A source whose own past shows a spike may turn out to stay apart, so that one counts too.
bool IsComparable(const SourceLevel& level) {
  return (level.values.std > 0 || level.values.count >= kLeastValuesToCollapse) &&
         level.flaw != IncidentKind::kNonFinite;
}

// The median source at one step.
struct Centre {
  double DistanceOf(const Spread& values, Evidence evidence) const {
    return evidence == Evidence::kOtherSpread ? std::log(values.std / std)
                                              : (values.mean - mean) / std;
  }

  std::vector<const Spread*> sources;
  double mean = 0;
  double std = 0;
};

using Centres = std::map<int64_t, Centre>;  // By step.

template <typename Measure>
double MedianOf(const Centre& centre, const Measure& measure) {
  std::vector<double> values(centre.sources.size());
  std::ranges::transform(centre.sources, values.begin(), measure);
  return Median(values);
}

Centres CentresOf(const Tracks& tracks) {
  Centres centres;
  for (const auto& [labels, track] : tracks) {
    for (const SourceLevel& level : track.levels) {
      if (IsComparable(level)) centres[level.step].sources.push_back(&level.values);
    }
  }
  // With half of them constant, the median would be like none of them.
  std::erase_if(centres, [](const auto& each) {
    const std::vector<const Spread*>& sources = each.second.sources;
    return sources.size() < kLeastSources ||
           2 * std::ranges::count(sources, 0.0F, &Spread::std) >= std::ssize(sources);
  });
  for (auto& [step, centre] : centres) {
    centre.mean = MedianOf(centre, [](const Spread* each) { return each->mean; });
    centre.std = MedianOf(centre, [](const Spread* each) { return each->std; });
  }
  return centres;
}

// The distance from which on a source strays. It holds the noise of batches, and whatever sets
// healthy sources apart.
double BarFor(const Centres& centres, Evidence evidence) {
  std::vector<double> usual;
  for (const auto& each : centres) {
    const Centre& centre = each.second;
    usual.push_back(MedianOf(centre, [&](const Spread* values) {
      return std::abs(centre.DistanceOf(*values, evidence));
    }));
  }
  return std::max(evidence == Evidence::kOtherSpread ? kLeastSpreadDistance : kLeastMeanDistance,
                  kDistanceFactor * Median(usual));
}

void FindStrayRows(const Labels& labels, const Track& track, const Centres& centres,
                   Evidence evidence, double bar, std::vector<Symptom>& found) {
  size_t length = 0;
  const SourceLevel* first = nullptr;
  double first_distance = 0;
  for (const SourceLevel& level : track.levels) {
    const auto centre = IsComparable(level) ? centres.find(level.step) : centres.end();
    const double distance =
        centre == centres.end() ? 0 : centre->second.DistanceOf(level.values, evidence);
    if (std::abs(distance) <= bar || distance * first_distance < 0) length = 0;
    if (std::abs(distance) <= bar) continue;
    if (++length == 1) {
      first = &level;
      first_distance = distance;
    }
    if (length == kLeastStepsInRow) {
      const double value =
          evidence == Evidence::kOtherSpread ? std::exp(first_distance) : first_distance;
      found.push_back({.finding = {evidence, value},
                       .step = first->step,
                       .labels = labels,
                       .time = first->time,
                       .attempt = track.attempt});
    }
    if (length >= kLeastStepsInRow) found.back().last_step = level.step;
  }
}

}  // namespace

std::vector<Symptom> FindDivergentSources(const Tracks& tracks) {
  if (tracks.size() < kLeastSources) return {};
  const Centres centres = CentresOf(tracks);
  if (centres.size() < kLeastStepsInRow) return {};
  std::vector<Symptom> found;
  for (const Evidence evidence : {Evidence::kOtherSpread, Evidence::kOtherMean}) {
    const double bar = BarFor(centres, evidence);
    for (const auto& [labels, track] : tracks)
      FindStrayRows(labels, track, centres, evidence, bar, found);
  }
  return found;
}

}  // namespace calibrant
