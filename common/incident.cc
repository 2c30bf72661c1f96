#include "common/incident.h"

#include <fmt/format.h>

#include "common/name.h"

namespace calibrant {

std::string Incident::ToString() const {
  const auto others = [](int64_t count, std::string_view what) {
    return fmt::format("{} other {}{}", count, what, count == 1 ? "" : "s");
  };
  std::string text = fmt::format("{} {} at step {}", Printable(name), Printable(finding), step);
  if (!labels.empty()) text += " on " + calibrant::ToString(labels);
  if (source_count > 1) text += ", as on " + others(source_count - 1, "source");
  if (affected_count > 0)
    text += fmt::format(", and {} followed", others(affected_count, "tensor"));
  return text + ".";
}

}  // namespace calibrant
