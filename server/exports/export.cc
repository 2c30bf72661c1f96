#include "server/exports/export.h"

#include <algorithm>
#include <set>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"
#include "server/exports/entries.h"
#include "server/exports/formats.h"
#include "server/exports/imatrix.h"
#include "server/exports/warnings.h"
#include "server/queries/describe.h"

namespace calibrant {
namespace {

// What an export holds of a tensor, as its statistics and in the file, and of each of its channels.
constexpr int64_t kExportedTensorBytes = 3 << 10;
static_assert(2 * sizeof(ExportedTensor) <= kExportedTensorBytes);
constexpr int64_t kExportedChannelBytes = 256;
constexpr int64_t kImatrixValueBytes = 12;  // In a string that doubles, and in its copy.

class Exporter {
 public:
  Exporter(Queries& queries, const ExportPlan& plan, Quota& memory, Pace& pace)
      : queries_(queries),
        plan_(plan),
        max_bytes_(memory.capacity()),
        memory_(memory),
        pace_(pace) {}

  absl::StatusOr<ExportedFile> Run() && {
    RETURN_IF_ERROR(CheckOptions(plan_));
    ASSIGN_OR_RETURN(const ScopeMembers members, ListMembers());
    ASSIGN_OR_RETURN(const std::vector<FileEntry> entries, PlanEntries(plan_, members));
    if (plan_.format == ExportFormat::kImatrix)
      return std::move(*this).RunImatrix(entries, members);
    if (std::ranges::all_of(entries, &FileEntry::is_unused)) {
      return InvalidArgument(
          "{}: it is not its module's first tensor, and the scope has no other; rename it to the "
          "module whose scale it gives",
          TensorLabel(FullName(members.begin()->first)));
    }
    tensors_.reserve(entries.size());  // To grow, it would briefly take three times its size.
    for (const FileEntry& entry : entries) RETURN_IF_ERROR(Add(entry));
    ASSIGN_OR_RETURN(file_.data, Render(plan_, tensors_));
    file_.warnings = WarningsFor(plan_, tensors_);
    const auto doubtful =
        std::ranges::find_if(entries, [](const FileEntry& entry) { return !entry.doubt.empty(); });
    if (doubtful != entries.end()) file_.warnings.push_back(doubtful->doubt);
    return std::move(file_);
  }

 private:
  // It holds no ranges, and has no use for a tensor that is known to be no input.
  absl::StatusOr<ExportedFile> RunImatrix(std::span<const FileEntry> entries,
                                          const ScopeMembers& members) && {
    Imatrix imatrix;
    for (const FileEntry& entry : entries) {
      if (members.at(entry.members[0]).role.value_or(Role::kInput) != Role::kInput) continue;
      const std::string name = FullName(entry.members[0]);
      ASSIGN_OR_RETURN(const Reading input,
                       Annotate(queries_.Read(name, plan_.snapshot, {}, pace_), TensorLabel(name)));
      RETURN_IF_ERROR(Hold(std::ssize(input.digest.channels) * int64_t{sizeof(float)}));
      const absl::Status status =
          input.record.settings.axis
              ? imatrix.Add(entry.key, input.digest)
              : InvalidArgument(
                    "it has no channel axis, which format imatrix needs; collect it with one");
      if (absl::IsAlreadyExists(status))
        return InvalidArgument("{}: {}", TensorLabel(name), MessageOf(status));
      if (!status.ok()) RETURN_IF_ERROR(LeaveOut(entry, status));
    }
    RETURN_IF_ERROR(Hold(imatrix.ValueCount() * kImatrixValueBytes));
    ASSIGN_OR_RETURN(file_.data,
                     Annotate(imatrix.Render(plan_.scope), "scope " + Printable(plan_.scope)));
    return std::move(file_);
  }

  std::string FullName(const std::string& member) const { return JoinName(plan_.scope, member); }

  // Waiting for more while it holds some could deadlock.
  absl::Status Hold(int64_t bytes) {
    if (memory_.TryGrow(bytes_ += bytes)) return absl::OkStatus();
    if (bytes_ <= max_bytes_)
      return Unavailable("the server's --max-memory-bytes has no room for the export just now");
    return ResourceExhausted(
        "the export would hold over {} MiB, which is half of --max-memory-bytes; raise that, or "
        "export the scopes inside one by one",
        max_bytes_ >> 20);
  }

  absl::StatusOr<ScopeMembers> ListMembers() {
    const auto most = std::min<int64_t>(max_bytes_ / kExportedTensorBytes + 1, kNoLimit);
    ASSIGN_OR_RETURN(const auto keys,
                     queries_.ListKeys(plan_.scope, "", static_cast<int>(most), plan_.snapshot));
    RETURN_IF_ERROR(Hold(std::ssize(keys) * kExportedTensorBytes));
    if (keys.empty()) return NotFound("scope {} holds no tensors", Printable(plan_.scope));
    ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(plan_.scope));
    ScopeMembers members;
    for (const std::string& key : keys) {
      const std::string name = NameOfKey(key);
      ASSIGN_OR_RETURN(
          const TensorRecord record,
          Annotate(queries_.ReadRecord(name, plan_.snapshot, pace_), TensorLabel(name)));
      members.emplace(record.name.substr(prefix.size()), record.settings.description);
    }
    return members;
  }

  absl::Status Add(const FileEntry& entry) {
    if (entry.is_unused) return Skip(entry);
    std::vector<Reading> readings;
    for (const std::string& member : entry.members) {
      const std::string name = FullName(member);
      ASSIGN_OR_RETURN(readings.emplace_back(),
                       Annotate(queries_.Read(name, plan_.snapshot, {.histograms = true}, pace_),
                                TensorLabel(name)));
    }
    const std::string label = TensorLabel(readings[0].record.name);
    if (!plan_.recipe && !readings[0].record.settings.recipe) {
      return InvalidArgument(
          "{}: an export needs a recipe; give one, or declare one for the tensor", label);
    }
    absl::StatusOr<Stats> stats = entry.fault.ok() ? StatsFor(readings) : entry.fault;
    if (IsServersFault(stats.status())) return stats.status();
    if (!stats.ok()) return LeaveOut(entry, stats.status());
    if (!taken_.insert(entry.key).second)
      return InvalidArgument("{}: another tensor is also exported as {}", label,
                             Printable(entry.key));
    const int64_t channels = stats->channels ? std::ssize(stats->channels->count) : 0;
    tensors_.push_back({entry.key, *std::move(stats)});
    return Hold(channels * kExportedChannelBytes);
  }

  absl::Status LeaveOut(const FileEntry& entry, const absl::Status& reason) {
    if (plan_.skip_missing) return Skip(entry);
    return {reason.code(), fmt::format("{}: {}; missing=skip leaves it out",
                                       TensorLabel(FullName(entry.members[0])), MessageOf(reason))};
  }

  absl::Status Skip(const FileEntry& entry) {
    for (const std::string& member : entry.members) file_.skipped_names.push_back(FullName(member));
    return absl::OkStatus();
  }

  absl::StatusOr<Stats> StatsFor(std::span<Reading> readings) const {
    ASSIGN_OR_RETURN(Stats stats, DescribeTogether(readings, plan_.recipe, pace_));
    // A graph has tensors that are empty or all -inf, and ONNX Runtime wants a range for each.
    const bool is_in_graph = !stats.settings.description.graph_name.empty();
    if (!stats.range && is_in_graph && plan_.format == ExportFormat::kOnnxRuntime)
      stats.range = {.min = {0}, .max = {0}, .scale = {1}, .zero_point = {0}};
    if (stats.recipe.HasRange() ? !stats.range : stats.count == 0) return NoData("it has no data");
    RETURN_IF_ERROR(CheckExpressible(plan_.format, stats.recipe));
    return stats;
  }

  Queries& queries_;
  const ExportPlan& plan_;
  const int64_t max_bytes_;
  Quota::Lease memory_;
  int64_t bytes_ = 0;
  Pace& pace_;
  std::vector<ExportedTensor> tensors_;
  std::set<std::string> taken_;  // The keys of `tensors_`.
  ExportedFile file_;
};

}  // namespace

absl::StatusOr<ExportedFile> Export(Queries& queries, const ExportPlan& plan, Quota& memory,
                                    Pace& pace) {
  return Exporter(queries, plan, memory, pace).Run();
}

}  // namespace calibrant
