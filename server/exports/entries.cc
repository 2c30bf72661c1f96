#include "server/exports/entries.h"

#include <algorithm>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"
#include "server/exports/parameters.h"

namespace calibrant {
namespace {

// Whether the consumer keeps its ranges in modules.
bool PoolsCalls(ExportFormat format) {
  return format == ExportFormat::kPyTorch || format == ExportFormat::kCompressedTensors;
}

// Null unless `name` is that of a further call, whose first call is in the scope.
const ScopeMember* FirstCallOf(const std::string& name, const ScopeMembers& members) {
  const auto first = members.find(WithoutCallNumber(name));
  return first == members.end() || first->first == name ? nullptr : &*first;
}

// Equal for the tensors that share a range.
std::string Identity(const ScopeMember& member, ExportFormat format, const ScopeMembers& members) {
  const auto& [name, description] = member;
  if (!PoolsCalls(format)) return name;
  const std::string module = ModulePath(member);
  if (!module.empty() && description.role != Role::kWeight)
    return fmt::format("{}\n{}\n{}", module, NameOf(*description.role), description.port);
  const ScopeMember* first = FirstCallOf(name, members);
  // The first release's `load` can give each undescribed call a quantizer of its own.
  if (first == nullptr || (format == ExportFormat::kPyTorch && !first->second.role)) return name;
  return Identity(*first, format, members);
}

FileEntry EntryFor(const ScopeMember& member, const std::optional<std::string>& new_name,
                   ExportFormat format, const ScopeMembers& members) {
  if (format == ExportFormat::kCompressedTensors) return ParameterFor(member, new_name, members);
  const auto& [name, description] = member;
  const bool is_for_graph =
      format == ExportFormat::kOnnxRuntime || format == ExportFormat::kTensorRt;
  const bool is_substitute = is_for_graph && !name.ends_with(description.graph_name);
  FileEntry entry = {new_name.value_or(is_substitute ? description.graph_name : name)};
  if (format == ExportFormat::kTensorRt && entry.key.find_first_of("\r\n") != std::string::npos)
    entry.fault = InvalidArgument("format tensorrt cannot express a name with a line break");
  return entry;
}

void ObjectToLoneCall(ExportFormat format, FileEntry& entry) {
  if (format == ExportFormat::kCompressedTensors) {
    entry.fault = InvalidArgument(
        "compressed-tensors has one scale for all calls of a module, and none for a later call "
        "alone; name it as the first call");
  } else if (format == ExportFormat::kPyTorch) {
    entry.doubt = fmt::format(
        "the export keeps calls such as {} apart; for one range over a module's calls, declare the "
        "first call's role",
        Printable(entry.key, 200));
  }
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

// By name, `path#1:out` would come before `path:out`.
std::vector<const ScopeMember*> FirstCallsFirst(const ScopeMembers& members, ExportFormat format) {
  std::vector<const ScopeMember*> ordered;
  for (const ScopeMember& member : members) ordered.push_back(&member);
  std::stable_partition(ordered.begin(), ordered.end(), [&](const ScopeMember* member) {
    return !PoolsCalls(format) || WithoutCallNumber(member->first) == member->first;
  });
  return ordered;
}

}  // namespace

absl::StatusOr<std::vector<FileEntry>> PlanEntries(const ExportPlan& plan,
                                                   const ScopeMembers& members) {
  std::map<std::string, std::string> rename = plan.rename;
  std::map<std::string, size_t> by_identity;
  std::vector<FileEntry> entries;
  for (const ScopeMember* member : FirstCallsFirst(members, plan.format)) {
    const std::string& name = member->first;
    const std::optional<std::string> new_name = TakeNewName(name, rename);
    if (new_name) {
      RETURN_IF_ERROR(
          Annotate(ValidateName(*new_name), TensorLabel(JoinName(plan.scope, name)) + ": rename"));
    }
    FileEntry entry = EntryFor(*member, new_name, plan.format, members);
    // A further call joins the first, unless it is given a name of its own.
    const auto [first, is_first] =
        by_identity.emplace(Identity(*member, plan.format, members), entries.size());
    if (!is_first && (!new_name || WithoutCallNumber(entry.key) == entries[first->second].key)) {
      entries[first->second].members.push_back(name);
      continue;
    }
    if (WithoutCallNumber(entry.key) != entry.key) ObjectToLoneCall(plan.format, entry);
    entry.members = {name};
    entries.push_back(std::move(entry));
  }
  if (rename.empty()) return entries;
  return InvalidArgument("rename has {}, which is not in scope {}",
                         Printable(rename.begin()->first), Printable(plan.scope));
}

}  // namespace calibrant
