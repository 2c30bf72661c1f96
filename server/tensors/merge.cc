#include "server/tensors/merge.h"

#include <map>

#include "common/accumulator.h"
#include "common/name.h"
#include "kernels/base/status.h"
#include "server/state/tiles.h"
#include "server/tensors/batch.h"

namespace calibrant {
namespace {

// A client need not repeat the settings that leave no mark on a summary.
Settings Completed(Settings wanted, const Settings& existing) {
  if (wanted.axis && existing.axis) wanted.axis = existing.axis;
  if (wanted.window == WindowSpec()) wanted.window = existing.window;
  wanted.keep_last = wanted.keep_last || existing.keep_last;
  if (wanted.trials.empty()) wanted.trials = existing.trials;  // Whose counts then fall behind.
  return wanted;
}

absl::Status CheckTiles(const MergePart& part, const Settings& settings, int64_t channel_count) {
  if (part.tiles.empty()) return absl::OkStatus();
  if (settings.window != WindowSpec()) {
    return InvalidArgument(
        "it has window={}, but second moments cover all steps; declare the tensor with window=all",
        settings.window.ToString());
  }
  if (!settings.axis)
    return InvalidArgument("second moments need a channel axis; declare the tensor with one");
  if (channel_count == 0 && part.summary.HasValues())
    channel_count = std::ssize(part.summary.channels);
  if (channel_count == 0)
    return NoData("it has had no values, which must come before its second moments");
  for (const v1::Tile& tile : part.tiles) {
    RETURN_IF_ERROR(CheckTile(tile, channel_count));
    RETURN_IF_ERROR(CheckSums(tile));
  }
  return absl::OkStatus();
}

// A user's key has no line break, so these two cannot be mistaken for one.

// In an inner scope: it holds its share of the merge.
MergeMark HoldsShare(const MergeMark& merge, const std::string& inner) {
  return {inner, fmt::format("\n{}\n{}", merge.prefix.size(), merge.key)};
}

// In the merge's own scope: the merge had a share for that inner scope.
MergeMark HadShare(const MergeMark& merge, const std::string& inner) {
  return {merge.prefix, fmt::format("{}\n{}", merge.key, inner.substr(merge.prefix.size()))};
}

}  // namespace

absl::StatusOr<std::vector<MergeMark>> DropRepeatedParts(MergePlan& plan, bool scope_has_key,
                                                         const HasKey& has_key) {
  const MergeMark& merge = plan.mark;
  std::vector<MergeMark> marks;
  if (merge.key.empty()) return marks;
  if (!scope_has_key) marks.push_back({merge.prefix, merge.key});

  std::map<std::string, bool, std::less<>> is_repeat = {{merge.prefix, scope_has_key}};
  for (const MergePart& part : plan.parts) {
    const auto [entry, is_new] = is_repeat.emplace(ScopePrefixOf(part.name), true);
    if (!is_new) continue;
    const std::string& inner = entry->first;
    if (scope_has_key) {
      ASSIGN_OR_RETURN(const bool had_share, has_key(HadShare(merge, inner)));
      if (!had_share) continue;
    } else {
      marks.push_back(HadShare(merge, inner));
    }
    ASSIGN_OR_RETURN(entry->second, has_key(HoldsShare(merge, inner)));
    if (!entry->second) marks.push_back(HoldsShare(merge, inner));
  }
  std::erase_if(plan.parts, [&](const MergePart& part) {
    return is_repeat.find(ScopePrefixOf(part.name))->second;
  });
  return marks;
}

absl::StatusOr<Settings> PlanMergePart(const MergePart& part, const TensorRecord* record,
                                       const Limits& limits) {
  Settings settings = part.settings;
  if (record != nullptr) {
    ASSIGN_OR_RETURN(settings, Redeclare(*record, Completed(settings, record->settings)));
  } else {
    RETURN_IF_ERROR(limits.CheckWindow(settings.window));
  }
  if (record == nullptr || record->channel_count == 0)
    RETURN_IF_ERROR(limits.CheckChannels(std::ssize(part.summary.channels)));
  const int64_t channel_count = record != nullptr ? record->channel_count : 0;
  RETURN_IF_ERROR(CheckSummary(part.summary, settings, channel_count));
  RETURN_IF_ERROR(CheckTiles(part, settings, channel_count));
  RETURN_IF_ERROR(ChooseRecipe({}, settings).CheckChannels(std::ssize(part.summary.channels)));
  return settings;
}

}  // namespace calibrant
