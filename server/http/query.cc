#include "server/http/query.h"

#include <algorithm>
#include <array>
#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace calibrant {

std::string Query::Text(const std::string& key) const {
  const auto found = request_.parameters.find(key);
  return found == request_.parameters.end() ? "" : found->second;
}

absl::StatusOr<int64_t> Query::Number(const std::string& key, int64_t fallback,
                                      int64_t most) const {
  const std::string text = Text(key);
  int64_t number = fallback;
  if (text.empty() || (absl::SimpleAtoi(text, &number) && number >= 0 && number <= most))
    return number;
  return InvalidArgument("{} must be 0 to {}, got '{}'", key, most, Printable(text));
}

absl::StatusOr<std::vector<double>> Query::Numbers(const std::string& key) const {
  const std::string text = Text(key);
  std::vector<double> numbers;
  for (const absl::string_view each : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    if (!absl::SimpleAtod(each, &numbers.emplace_back()))
      return InvalidArgument("{} must be numbers between commas, got '{}'", key, Printable(text));
  }
  return numbers;
}

absl::StatusOr<std::optional<Recipe>> Query::ChosenRecipe() const {
  constexpr std::array kKeys = {"method",    "bits",        "format",     "convention",
                                "symmetric", "per_channel", "scale_rule", "group_size",
                                "block",     "per_token"};
  if (std::ranges::all_of(kKeys, [&](const char* key) { return Text(key).empty(); }))
    return std::nullopt;
  Recipe recipe;
  ASSIGN_OR_RETURN(recipe.method, Choice<Method>("method", recipe.method));
  ASSIGN_OR_RETURN(recipe.format, Choice<Format>("format", recipe.format));
  ASSIGN_OR_RETURN(recipe.convention, Choice<Convention>("convention", recipe.convention));
  ASSIGN_OR_RETURN(const int64_t bits, Number("bits", recipe.bits, 64));
  ASSIGN_OR_RETURN(const int64_t symmetric, Number("symmetric", 0, 1));
  ASSIGN_OR_RETURN(const int64_t per_channel, Number("per_channel", 0, 1));
  recipe.bits = static_cast<int>(bits);
  recipe.symmetric = symmetric != 0;
  recipe.per_channel = per_channel != 0;
  ASSIGN_OR_RETURN(const int64_t per_token, Number("per_token", 0, 1));
  recipe.per_token = per_token != 0;
  if (!Text("scale_rule").empty()) {
    ASSIGN_OR_RETURN(recipe.scale_rule, Choice<ScaleRule>("scale_rule", std::nullopt));
  }
  if (!Text("group_size").empty()) {
    ASSIGN_OR_RETURN(recipe.group_size, Number("group_size", 0, std::numeric_limits<int>::max()));
  }
  if (const std::string block = Text("block"); !block.empty()) {
    const std::pair<std::string, std::string> sizes =
        absl::StrSplit(block, absl::MaxSplits(',', 1));
    BlockShape& shape = recipe.block.emplace();
    if (!absl::SimpleAtoi(sizes.first, &shape.rows) ||
        !absl::SimpleAtoi(sizes.second, &shape.columns))
      return InvalidArgument("block must be ROWS,COLUMNS, got '{}'", Printable(block));
  }
  RETURN_IF_ERROR(recipe.Validate());
  return recipe;
}

}  // namespace calibrant
