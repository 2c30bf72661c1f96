#include "server/exports/members.h"

#include <algorithm>

#include "common/name.h"

namespace calibrant {
namespace {

// Where the last `mark` and the number after it lie in `name`. Empty if there are none.
std::string_view Numbering(std::string_view name, char mark) {
  const size_t begin = name.rfind(mark);
  if (begin == std::string_view::npos) return {};
  const size_t end = std::min(name.find_first_not_of("0123456789", begin + 1), name.size());
  return end > begin + 1 ? name.substr(begin, end - begin) : std::string_view();
}

}  // namespace

std::string WithoutCallNumber(std::string_view name) {
  std::string first(name);
  if (const std::string_view call = Numbering(name, '#'); !call.empty())
    first.erase(call.data() - name.data(), call.size());
  return first;
}

bool HasPortNumber(std::string_view name) {
  const std::string_view port = Numbering(name, ':');
  return !port.empty() && name.ends_with(port);
}

std::string ModulePath(const ScopeMember& member) {
  const auto& [name, description] = member;
  if (!description.role || description.module.empty()) return "";
  std::string_view scopes = name;
  for (auto segments = std::ranges::count(description.module, '/') + 1; segments > 0; --segments) {
    if (!scopes.empty()) scopes = ScopePrefixOf(scopes.substr(0, scopes.size() - 1));
  }
  return std::string(scopes) + description.module;
}

}  // namespace calibrant
