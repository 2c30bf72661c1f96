#include "server/http/choices.h"

#include <fmt/format.h>

#include "common/export_format.h"
#include "common/json.h"
#include "kernels/ranges/recipe.h"

namespace calibrant {
namespace {

template <typename Enum, typename IsOffered>
Json NamesOffered(const IsOffered& is_offered) {
  Json names = Json::array();
  for (const auto& [value, name] : EnumNames<Enum>::kAll) {
    if (is_offered(value)) names.push_back(name);
  }
  return names;
}

// Maps each format that has blocks of its own to its conventions, with its default first.
Json BlockFormats() {
  Json formats = Json::object();
  for (const auto& [format, name] : EnumNames<Format>::kAll) {
    const Recipe plain = {.format = format};
    if (!plain.HasBlocks()) continue;
    Json conventions = NamesOffered<Convention>([&](Convention each) {
      const Recipe recipe = {.format = plain.format, .convention = each};
      return recipe.ChosenConvention() != plain.ChosenConvention() && recipe.Validate().ok();
    });
    conventions.insert(conventions.begin(), NameOf(plain.ChosenConvention()));
    formats[std::string(name)] = conventions;
  }
  return formats;
}

}  // namespace

std::string ChoicesModule() {
  const auto all = [](auto /*value*/) { return true; };
  const auto is_valid = [](const Recipe& recipe) { return recipe.Validate().ok(); };
  const Json lists = {
      {"METHODS", NamesOffered<Method>([&](Method each) { return is_valid({.method = each}); })},
      {"BLOCK_METHODS", NamesOffered<Method>([&](Method each) {
         return is_valid({.method = each, .per_token = true});
       })},
      {"PLAIN_FORMATS",
       NamesOffered<Format>([](Format each) { return !Recipe{.format = each}.HasBlocks(); })},
      {"BLOCK_FORMATS", BlockFormats()},
      {"SCALE_RULES", NamesOffered<ScaleRule>(all)},
      {"EXPORTS", NamesOffered<ExportFormat>(all)}};
  std::string text;
  for (const auto& list : lists.items())
    text += fmt::format("export const {} = {};\n", list.key(), list.value().dump());
  return text;
}

}  // namespace calibrant
