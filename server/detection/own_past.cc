#include "server/detection/own_past.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

namespace calibrant {
namespace {

// A batch is judged against the newest so many usual levels, once there are a few.
constexpr size_t kBaselineLevels = 16;
constexpr size_t kWarmUpLevels = 5;

// How far a batch must lie beyond all of those, if they are steady.
constexpr double kSpikeFactor = 8;
constexpr double kFadeFactor = 20;

// If they are not, that grows by this power of the usual ratio between neighbours.
constexpr double kNoisePower = 3;

// Values that grow at every step never stand out from the last few. So they are also held against
// the oldest levels, if those lie within a small factor of each other, as those of a warm-up do
// not.
constexpr size_t kOldestLevels = 8;
constexpr double kSteadyFactor = 2;
constexpr double kGrowthFactor = 100;

// The usual levels that came just before a batch, newest first.
class Baseline {
 public:
  explicit Baseline(std::span<const SourceLevel> past) {
    for (auto level = past.rbegin(); level != past.rend(); ++level) {
      if (level->IsUsual()) spreads_[size_++] = &level->values;
      if (size_ == kBaselineLevels) break;
    }
  }

  bool IsWarm() const { return size_ >= kWarmUpLevels; }

  // If the measure of `values` lies above every level's by `factor` and by what their noise adds,
  // its ratio to their geometric mean.
  template <typename Measure>
  std::optional<double> Excess(const Spread& values, Measure measure, double factor) const {
    const auto at = [&](size_t i) -> double { return std::invoke(measure, *spreads_[i]); };
    const double now = std::invoke(measure, values);
    double greatest = 0;
    for (size_t i = 0; i < size_; ++i) {
      greatest = std::max(greatest, at(i));
      if (now <= factor * greatest) return std::nullopt;  // Nearly always, at the first.
    }
    const auto count = static_cast<double>(size_);
    double noise = 0;
    double usual = 0;
    for (size_t i = 0; i < size_; ++i) {
      noise += i > 0 ? std::abs(std::log(at(i) / at(i - 1))) / (count - 1) : 0;
      usual += std::log(at(i)) / count;
    }
    const bool stands_out = now > factor * greatest * std::exp(kNoisePower * noise);
    return stands_out ? std::optional(now / std::exp(usual)) : std::nullopt;
  }

 private:
  std::array<const Spread*, kBaselineLevels> spreads_ = {};
  size_t size_ = 0;
};

// In training, a loss scaler overflows gradients on purpose, and a mask fills in infinities.
Finding NonFinite(const Counts& counts, std::span<const SourceLevel> past,
                  const Description& description) {
  const bool may_be_mask =
      counts.nan_count == 0 && counts.count > 0 &&
      (past.size() < kWarmUpLevels || std::ranges::any_of(past, &SourceLevel::is_masked));
  return {Evidence::kNonFinite, static_cast<double>(NonFiniteCount(counts, description.role)),
          description.training == true && (description.role == Role::kGradient || may_be_mask)};
}

std::optional<Finding> Spike(const Spread& values, const Baseline& baseline) {
  if (!baseline.IsWarm()) return std::nullopt;
  if (const auto ratio = baseline.Excess(values, &Spread::rms, kSpikeFactor))
    return Finding{Evidence::kSize, *ratio};
  if (const auto ratio = baseline.Excess(values, &Spread::peak, kSpikeFactor))
    return Finding{Evidence::kPeak, *ratio};
  return std::nullopt;
}

std::optional<Finding> Growth(const Spread& values, std::span<const SourceLevel> past) {
  if (past.size() <= kOldestLevels || values.rms() <= kGrowthFactor * past[0].values.rms())
    return std::nullopt;
  const std::span<const SourceLevel> oldest = past.first(kOldestLevels);
  const auto rms = [](const SourceLevel& each) { return each.values.rms(); };
  const auto [least, greatest] = std::ranges::minmax_element(oldest, {}, rms);
  const bool is_unsteady = rms(*greatest) > kSteadyFactor * rms(*least);
  if (is_unsteady || !std::ranges::all_of(oldest, &SourceLevel::IsUsual)) return std::nullopt;
  return Finding{Evidence::kGrowth, values.rms() / past[0].values.rms()};
}

std::optional<Finding> Collapse(const Spread& values, std::span<const SourceLevel> past,
                                const Baseline& baseline) {
  if (values.count < kLeastValuesToCollapse || past.empty()) return std::nullopt;
  const bool is_constant = values.std == 0;
  if (is_constant && past.back().flaw == IncidentKind::kCollapse)
    return Finding{Evidence::kConstant, values.max};
  if (!baseline.IsWarm()) return std::nullopt;
  if (is_constant) {
    const bool has_been_before = std::ranges::any_of(past, [](const SourceLevel& each) {
      return !each.flaw && each.values.count > 0 && each.values.std == 0;
    });
    return has_been_before ? std::nullopt : std::optional(Finding{Evidence::kConstant, values.max});
  }
  const auto narrowness = [](const Spread& each) { return 1 / double{each.std}; };
  const auto ratio = baseline.Excess(values, narrowness, kFadeFactor);
  return ratio ? std::optional(Finding{Evidence::kFaded, 1 / *ratio}) : std::nullopt;
}

}  // namespace

std::optional<Finding> JudgeByOwnPast(const Counts& counts, const Spread& values,
                                      std::span<const SourceLevel> past,
                                      const Description& description) {
  past = past.last(std::min(past.size(), kPastLevels));
  if (NonFiniteCount(counts, description.role) > 0) return NonFinite(counts, past, description);
  const Baseline baseline(past);
  const std::optional<Finding> spike = Spike(values, baseline);
  // A gradient vanishes while its layer has nothing to learn, and grows again when it has.
  if (description.role == Role::kGradient) return spike;
  if (const auto collapse = Collapse(values, past, baseline)) return collapse;
  return spike ? spike : Growth(values, past);
}

}  // namespace calibrant
