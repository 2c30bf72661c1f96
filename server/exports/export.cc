#include "server/exports/export.h"

#include <algorithm>
#include <set>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"
#include "server/exports/entries.h"
#include "server/exports/formats.h"
#include "server/exports/warnings.h"

namespace calibrant {
namespace {

class Exporter {
 public:
  Exporter(Registry& registry, const ExportPlan& plan) : registry_(registry), plan_(plan) {}

  absl::StatusOr<ExportedFile> Run() && {
    RETURN_IF_ERROR(CheckOptions(plan_));
    ASSIGN_OR_RETURN(const ScopeMembers members, ListMembers());
    ASSIGN_OR_RETURN(const std::vector<FileEntry> entries, PlanEntries(plan_, members));
    if (std::ranges::all_of(entries, &FileEntry::is_unused)) {
      return InvalidArgument(
          "{}: it is not its module's first tensor, and the scope has no other; rename it to the "
          "module whose scale it gives",
          TensorLabel(FullName(members.begin()->first)));
    }
    for (const FileEntry& entry : entries) RETURN_IF_ERROR(Add(entry));
    ASSIGN_OR_RETURN(file_.data, Render(plan_, tensors_));
    file_.warnings = WarningsFor(plan_, tensors_);
    const auto doubtful =
        std::ranges::find_if(entries, [](const FileEntry& entry) { return !entry.doubt.empty(); });
    if (doubtful != entries.end()) file_.warnings.push_back(doubtful->doubt);
    return std::move(file_);
  }

 private:
  std::string FullName(const std::string& member) const { return JoinName(plan_.scope, member); }

  absl::StatusOr<Reading> Read(const std::string& name, bool with_histograms) const {
    return Annotate(registry_.Read(name, plan_.snapshot, with_histograms), TensorLabel(name));
  }

  absl::StatusOr<ScopeMembers> ListMembers() const {
    ASSIGN_OR_RETURN(const auto keys,
                     registry_.ListKeys(plan_.scope, "", Store::kNoLimit, plan_.snapshot));
    if (keys.empty()) return NotFound("scope {} holds no tensors", Printable(plan_.scope));
    ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(plan_.scope));
    ScopeMembers members;
    for (const std::string& key : keys) {
      ASSIGN_OR_RETURN(const Reading reading, Read(NameOfKey(key), /*with_histograms=*/false));
      const TensorRecord& record = reading.record;
      members.emplace(record.name.substr(prefix.size()), record.settings.description);
    }
    return members;
  }

  absl::Status Add(const FileEntry& entry) {
    if (entry.is_unused) return Skip(entry);
    std::vector<Reading> readings;
    for (const std::string& member : entry.members) {
      ASSIGN_OR_RETURN(readings.emplace_back(), Read(FullName(member), /*with_histograms=*/true));
    }
    const std::string label = TensorLabel(readings[0].record.name);
    if (!plan_.recipe && !readings[0].record.settings.recipe) {
      return InvalidArgument("{}: an export needs a recipe; give one, or declare one for the name",
                             label);
    }
    absl::StatusOr<Stats> stats = entry.fault.ok() ? StatsFor(readings) : entry.fault;
    if (!stats.ok()) {
      if (plan_.skip_missing) return Skip(entry);
      return {stats.status().code(),
              fmt::format("{}: {}; missing=skip leaves it out", label, MessageOf(stats.status()))};
    }
    if (!taken_.insert(entry.key).second)
      return InvalidArgument("{}: another tensor is also exported as {}", label,
                             Printable(entry.key));
    tensors_.push_back({entry.key, *std::move(stats)});
    return absl::OkStatus();
  }

  absl::Status Skip(const FileEntry& entry) {
    for (const std::string& member : entry.members) file_.skipped_names.push_back(FullName(member));
    return absl::OkStatus();
  }

  absl::StatusOr<Stats> StatsFor(std::span<const Reading> readings) const {
    ASSIGN_OR_RETURN(Stats stats, DescribeTogether(readings, plan_.recipe));
    // A graph has tensors that are empty or all -inf, and ONNX Runtime wants a range for each.
    const bool is_in_graph = !stats.settings.description.graph_name.empty();
    if (!stats.range && is_in_graph && plan_.format == ExportFormat::kOnnxRuntime)
      stats.range = {.min = {0}, .max = {0}, .scale = {1}, .zero_point = {0}};
    if (!stats.range) return NoData("it has no data");
    RETURN_IF_ERROR(CheckExpressible(plan_.format, stats.recipe));
    return stats;
  }

  Registry& registry_;
  const ExportPlan& plan_;
  std::vector<ExportedTensor> tensors_;
  std::set<std::string> taken_;  // The keys of `tensors_`.
  ExportedFile file_;
};

}  // namespace

absl::StatusOr<ExportedFile> Export(Registry& registry, const ExportPlan& plan) {
  return Exporter(registry, plan).Run();
}

}  // namespace calibrant
