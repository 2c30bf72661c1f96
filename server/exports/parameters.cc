#include "server/exports/parameters.h"

#include <algorithm>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr std::pair<Role, std::string_view> kEndings[] = {{Role::kInput, ".input"},
                                                          {Role::kOutput, ".output"},
                                                          {Role::kWeight, ".weight"},
                                                          {Role::kKey, ".k"},
                                                          {Role::kValue, ".v"}};

std::optional<Role> RoleByEnding(std::string_view name) {
  for (const auto& [role, ending] : kEndings) {
    if (name.ends_with(ending)) return role;
  }
  return std::nullopt;
}

// `role` is not kGradient.
std::string Stem(std::string_view module, Role role) {
  const auto* found = std::ranges::find(kEndings, role, [](const auto& x) { return x.first; });
  return fmt::format("{}{}", module, found->second);
}

std::string_view LastSegment(std::string_view path) {
  return path.substr(path.find_last_of("./") + 1);
}

// Whether PyTorch has parameters or gradients of such a name, as in_proj_bias and weight_hh_l0.
bool LooksLikeNoActivation(std::string_view name) {
  const std::string_view last = LastSegment(name);
  for (const std::string word : {"weight", "bias"}) {
    if (last == word || last.ends_with("_" + word)) return true;
    for (const char* gate : {"_ih", "_hh", "_hr"}) {
      if (last.starts_with(word + gate)) return true;
    }
  }
  return name.ends_with(".grad");
}

// The name is all that is known of the tensor.
FileEntry Guessed(std::string_view name, const ScopeMembers& neighbours) {
  const std::optional<Role> role = RoleByEnding(name);
  FileEntry entry = {.key = role ? std::string(name) : Stem(name, Role::kInput),
                     .is_unused = HasPortNumber(name)};
  if (!role && LooksLikeNoActivation(name)) {
    entry.fault = InvalidArgument(
        "by its name it is no layer's input; declare its role, or rename it to end in .input or "
        ".weight");
  } else if ((role == Role::kKey || role == Role::kValue) &&
             neighbours.contains(fmt::format("{}q", name.substr(0, name.size() - 1)))) {
    entry.fault = InvalidArgument(
        "it may be a KV cache, or a layer like the q beside it; declare its role, rename it, or "
        "collect it again with cb.torch.attach");
  }
  return entry;
}

// `name` is a module's path, or that with the role's ending.
FileEntry ByRole(const std::string& name, Role role) {
  if (role != Role::kGradient) return {.key = RoleByEnding(name) == role ? name : Stem(name, role)};
  return {.key = name,
          .fault = InvalidArgument("compressed-tensors has no scale for a gradient; collect the "
                                   "layers' inputs, with capture=\"input\"")};
}

FileEntry Renamed(const std::string& new_name, Role role, std::string_view module) {
  if (role == Role::kGradient) return ByRole(new_name, role);
  // A module may itself be called `output`, and a new name may only change what lies before that.
  if (!module.empty() && LastSegment(WithoutCallNumber(new_name)) == LastSegment(module))
    return {.key = Stem(new_name, role)};
  const std::optional<Role> spelled = RoleByEnding(new_name);
  if (spelled == Role::kInput || spelled == Role::kOutput) return {.key = new_name};
  if (role != Role::kOutput || module.empty()) return ByRole(new_name, role);
  // One layer's output is often the next one's input.
  return {.key = Stem(new_name, Role::kInput),
          .doubt = fmt::format("the export took the output of {} for the input of {}; end each new "
                               "name in .input or .output to say which is meant",
                               Printable(module, 200), Printable(new_name, 200))};
}

FileEntry Described(const ScopeMember& member, Role role) {
  const auto& [name, description] = member;
  const std::string module = ModulePath(member);
  FileEntry entry = module.empty() || role == Role::kGradient
                        ? ByRole(std::string(KeyOf(name)), role)
                        : FileEntry{.key = Stem(module, role)};
  entry.is_unused = entry.fault.ok() && !description.port.empty();
  return entry;
}

}  // namespace

FileEntry ParameterFor(const ScopeMember& member, const std::optional<std::string>& new_name,
                       const ScopeMembers& members) {
  const auto& [name, description] = member;
  if (!description.role || description.role == Role::kColumn)
    return new_name ? Guessed(*new_name, {}) : Guessed(KeyOf(name), members);
  const Role role = *description.role;
  return new_name ? Renamed(*new_name, role, description.module) : Described(member, role);
}

}  // namespace calibrant
