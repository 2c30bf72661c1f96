#include "server/registry/merge.h"

#include "common/accumulator.h"
#include "kernels/base/status.h"
#include "server/registry/batch.h"

namespace calibrant {
namespace {

// A client need not repeat the settings that leave no mark on a summary.
Settings Completed(Settings wanted, const Settings& existing) {
  if (wanted.axis && existing.axis) wanted.axis = existing.axis;
  if (wanted.window == WindowSpec()) wanted.window = existing.window;
  wanted.keep_last = wanted.keep_last || existing.keep_last;
  return wanted;
}

}  // namespace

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
  RETURN_IF_ERROR(
      CheckSummary(part.summary, settings, record != nullptr ? record->channel_count : 0));
  RETURN_IF_ERROR(ChooseRecipe({}, settings).CheckChannels(std::ssize(part.summary.channels)));
  return settings;
}

}  // namespace calibrant
