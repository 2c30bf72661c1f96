// From a digest to the statistics that a user asks for. The server and the collectors of both SDKs
// answer through these functions, whose errors do not name the tensor.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/stats.h"
#include "kernels/ranges/range.h"
#include "kernels/summary/digest.h"

namespace calibrant {

inline constexpr size_t kMaxQuantiles = 10'000;

// What is asked of a tensor, beside its moments.
struct Question {
  std::optional<Recipe> recipe;   // Default the tensor's.
  bool histogram = false;         // Whether to return the bins.
  std::vector<double> quantiles;  // Their levels, from 0 to 1.

  // Checks the levels.
  absl::Status Validate() const;

  // Checks also that a tensor with these settings, and with so many channels or 0 if that is not
  // known, can answer.
  absl::Status CheckAnswerable(const Settings& settings, int64_t channel_count) const;
};

// The recipe that was asked for, or else that of `settings`, with its method filled in.
Recipe ChooseRecipe(const std::optional<Recipe>& requested, const Settings& settings);

// All that needs no histogram and no search. It has no range.
Stats MomentStats(std::string name, const Settings& settings, const Recipe& recipe,
                  const Digest& digest);

// Adds the recipe's cost, the trials, and the bins and quantiles that `question` asks for. No value
// has ever been outside `bounds`, which the extremes of a decay window do not promise.
void CompleteStats(const Digest& digest, const std::optional<Cost>& cost, const Question& question,
                   ValidRange bounds, Stats& stats);

// What a server would answer if it had merged nothing but `summary`.
absl::StatusOr<Stats> AnswerFrom(const Summary& summary, std::string name, const Settings& settings,
                                 const Question& question);

}  // namespace calibrant
