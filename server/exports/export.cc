#include "server/exports/export.h"

#include <set>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"
#include "server/exports/formats.h"

namespace calibrant {
namespace {

absl::Status CheckExportable(const Stats& stats, ExportFormat format) {
  if (!stats.range) return NoData("it has no data");
  return CheckExpressible(format, stats.recipe);
}

// Takes the entries that it uses out of `rename`.
std::string OutputName(const std::string& relative, std::map<std::string, std::string>& rename) {
  const std::string key(KeyOf(relative));
  for (const std::string& spelling : {key, key + ":0"}) {
    if (auto entry = rename.extract(spelling)) return std::move(entry.mapped());
  }
  return relative;
}

}  // namespace

absl::StatusOr<ExportedFile> Export(Registry& registry, const ExportPlan& plan) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(plan.scope));
  ASSIGN_OR_RETURN(const auto keys,
                   registry.ListKeys(plan.scope, "", Store::kNoLimit, plan.snapshot));
  if (keys.empty()) return NotFound("scope {} holds no tensors", Printable(plan.scope));

  ExportedFile file;
  std::vector<ExportedTensor> tensors;
  std::map<std::string, std::string> rename = plan.rename;
  std::set<std::string> taken;
  for (const std::string& key : keys) {
    const std::string name = NameOfKey(key);
    const std::string label = TensorLabel(name);
    absl::StatusOr<Stats> stats =
        registry.Get(name, {.recipe = plan.recipe, .snapshot = plan.snapshot});
    // A recipe that the name cannot serve is one that cannot be expressed for it.
    if (!stats.ok() && !absl::IsInvalidArgument(stats.status())) return stats.status();
    if (stats.ok() && !plan.recipe && !stats->settings.recipe) {
      return InvalidArgument("{}: an export needs a recipe; give one, or declare one for the name",
                             label);
    }
    std::string output_name =
        OutputName((stats.ok() ? stats->name : name).substr(prefix.size()), rename);
    if (const absl::Status status =
            stats.ok() ? Annotate(CheckExportable(*stats, plan.format), label) : stats.status();
        !status.ok()) {
      if (!plan.skip_missing)
        return absl::Status(status.code(),
                            fmt::format("{}; missing=skip leaves it out", MessageOf(status)));
      file.skipped_names.push_back(name);
      continue;
    }
    RETURN_IF_ERROR(Annotate(ValidateName(output_name), label + ": rename"));
    if (!taken.insert(output_name).second)
      return InvalidArgument("{}: another tensor is also exported as {}", label, output_name);
    tensors.push_back({std::move(output_name), *std::move(stats)});
  }
  if (!rename.empty()) {
    return InvalidArgument("rename has {}, which is not in scope {}",
                           Printable(rename.begin()->first), Printable(plan.scope));
  }
  ASSIGN_OR_RETURN(file.data, Render(plan.format, tensors));
  return file;
}

}  // namespace calibrant
