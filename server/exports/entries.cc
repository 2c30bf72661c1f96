#include "server/exports/entries.h"

#include <algorithm>
#include <set>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

using NameSet = std::set<std::string_view>;

// How compressed-tensors ends the stem of a parameter, such as "attn.k" in "attn.k_scale".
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

// Empty for a role that has no parameter.
std::string_view EndingOf(Role role) {
  const auto* found =
      std::ranges::find(kEndings, role, [](const auto& each) { return each.first; });
  return found == std::end(kEndings) ? "" : found->second;
}

// Where the last `mark` and the number after it lie in `name`. Empty if there are none.
std::string_view Numbering(std::string_view name, char mark) {
  const size_t begin = name.rfind(mark);
  if (begin == std::string_view::npos) return {};
  const size_t end = std::min(name.find_first_not_of("0123456789", begin + 1), name.size());
  return end > begin + 1 ? name.substr(begin, end - begin) : std::string_view();
}

// The hooks call a module's further calls `path#1` and `path#2`, and have not always described
// them. This gives `path` for those, if the scope has it.
std::string FirstCall(std::string_view name, const NameSet& names) {
  std::string first(name);
  if (const std::string_view call = Numbering(name, '#'); !call.empty())
    first.erase(call.data() - name.data(), call.size());
  return names.contains(first) ? first : std::string(name);
}

// The module's path, behind any scopes that lie between it and the exported one.
std::string ModulePath(const ScopeMember& member) {
  const std::string& module = member.description.module;
  std::string_view scopes = member.name;
  for (auto segments = std::ranges::count(module, '/') + 1; segments > 0; --segments) {
    scopes = scopes.substr(0, scopes.empty() ? 0 : scopes.size() - 1);
    scopes = scopes.substr(0, scopes.rfind('/') + 1);
  }
  return std::string(scopes) + module;
}

bool HasModule(const Description& description) {
  return description.role && !description.module.empty();
}

// Equal for the tensors that share a range.
std::string Identity(const ScopeMember& member, ExportFormat format, const NameSet& names) {
  const Description& description = member.description;
  if (format != ExportFormat::kPyTorch && format != ExportFormat::kCompressedTensors)
    return member.name;
  if (!HasModule(description)) return FirstCall(member.name, names);
  return fmt::format("{}\n{}\n{}", ModulePath(member), NameOf(*description.role), description.port);
}

// The name is all that is known of the tensor.
FileEntry GuessedParameter(std::string_view name, const NameSet& names) {
  const std::optional<Role> role = RoleByEnding(name);
  FileEntry entry = {.key = fmt::format("{}{}", name, role ? "" : EndingOf(Role::kInput))};
  const std::string_view port = Numbering(name, ':');
  entry.is_unused = !port.empty() && name.ends_with(port);
  if (name.ends_with(".bias") || name.ends_with(".grad")) {
    entry.fault = InvalidArgument(
        "by its name it is no input, and compressed-tensors has no scale for it; if it is one, "
        "declare its role");
  } else if ((role == Role::kKey || role == Role::kValue) &&
             names.contains(fmt::format("{}q", name.substr(0, name.size() - 1)))) {
    entry.fault = InvalidArgument(
        "it may be a KV cache, or a layer like the q beside it; declare its role, or collect it "
        "again with cb.torch.attach");
  }
  return entry;
}

FileEntry Parameter(const ScopeMember& member, const std::optional<std::string>& new_name,
                    const NameSet& names) {
  const Description& description = member.description;
  const std::string name = new_name.value_or(std::string(KeyOf(member.name)));
  if (!description.role)
    return new_name ? GuessedParameter(name, {}) : GuessedParameter(name, names);

  const std::optional<Role> spelled = RoleByEnding(name);
  // One layer's output is often the next one's input, and a new name can say so.
  if (new_name && (spelled == Role::kInput || spelled == Role::kOutput)) return {.key = name};
  const std::string_view ending = EndingOf(*description.role);
  if (ending.empty()) {
    return {
        .key = name,
        .fault = InvalidArgument("compressed-tensors has no scale for a {}; collect the layers' "
                                 "inputs, with capture=\"input\"",
                                 NameOf(*description.role))};
  }
  const bool is_unused = !new_name && !description.port.empty();
  if (!new_name && HasModule(description))
    return {.key = ModulePath(member).append(ending), .is_unused = is_unused};
  return {.key = spelled == description.role ? name : name + std::string(ending),
          .is_unused = is_unused};
}

FileEntry EntryFor(const ScopeMember& member, const std::optional<std::string>& new_name,
                   ExportFormat format, const NameSet& names) {
  if (format == ExportFormat::kCompressedTensors) return Parameter(member, new_name, names);
  const std::string& graph_name = member.description.graph_name;
  const bool is_for_graph =
      format == ExportFormat::kOnnxRuntime || format == ExportFormat::kTensorRt;
  FileEntry entry = {
      new_name.value_or(is_for_graph && !graph_name.empty() ? graph_name : member.name)};
  if (format == ExportFormat::kTensorRt && entry.key.find_first_of("\r\n") != std::string::npos)
    entry.fault = InvalidArgument("format tensorrt cannot express a name with a line break");
  return entry;
}

// Takes the entry that it uses out of `rename`.
std::optional<std::string> TakeNewName(std::string_view name,
                                       std::map<std::string, std::string>& rename) {
  const std::string key(KeyOf(name));
  for (const std::string& spelling : {key, key + ":0"}) {
    if (auto entry = rename.extract(spelling)) return std::move(entry.mapped());
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::vector<FileEntry>> PlanEntries(const ExportPlan& plan,
                                                   std::span<const ScopeMember> members) {
  NameSet names;
  for (const ScopeMember& member : members) names.insert(member.name);
  std::map<std::string, std::string> rename = plan.rename;
  std::map<std::string, size_t> by_identity;
  std::vector<FileEntry> entries;
  for (const ScopeMember& member : members) {
    const std::optional<std::string> new_name = TakeNewName(member.name, rename);
    if (new_name) {
      RETURN_IF_ERROR(Annotate(ValidateName(*new_name),
                               TensorLabel(JoinName(plan.scope, member.name)) + ": rename"));
    }
    FileEntry entry = EntryFor(member, new_name, plan.format, names);
    // A further call joins the first, unless it is given a name of its own.
    auto [found, is_first] =
        by_identity.emplace(Identity(member, plan.format, names), entries.size());
    size_t index = found->second;
    if (is_first || (new_name && entry.key != entries[index].key)) {
      index = entries.size();
      entries.push_back(std::move(entry));
    }
    entries[index].members.push_back(member.name);
  }
  if (rename.empty()) return entries;
  return InvalidArgument("rename has {}, which is not in scope {}",
                         Printable(rename.begin()->first), Printable(plan.scope));
}

}  // namespace calibrant
