// A request's parameters, by their types.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/name.h"
#include "kernels/base/enum_names.h"
#include "kernels/base/status.h"
#include "kernels/ranges/recipe.h"
#include "server/http/message.h"

namespace calibrant {

// An empty parameter counts as absent. Errors name the parameter.
class Query {
 public:
  explicit Query(const HttpRequest& request) : request_(request) {}

  std::string Text(const std::string& key) const;
  absl::StatusOr<int64_t> Number(const std::string& key, int64_t fallback, int64_t most) const;
  absl::StatusOr<std::vector<double>> Numbers(const std::string& key) const;  // Between commas.

  template <typename Enum>
  absl::StatusOr<Enum> Choice(const std::string& key, std::optional<Enum> fallback) const {
    const std::string text = Text(key);
    if (text.empty() && fallback) return *fallback;
    std::string known;
    for (const auto& [value, name] : EnumNames<Enum>::kAll) {
      if (name == text) return value;
      known += fmt::format("{}{}", known.empty() ? "" : ", ", name);
    }
    return InvalidArgument("{} '{}' is none of {}", key, Printable(text), known);
  }

  // None if none of its parameters is given.
  absl::StatusOr<std::optional<Recipe>> ChosenRecipe() const;

 private:
  const HttpRequest& request_;
};

}  // namespace calibrant
