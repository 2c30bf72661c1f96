#include "server/core/upkeep.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "server/limits/periodic.h"
#include "server/store/sweep_rows.h"
#include "server/tensors/folder.h"

namespace calibrant {

Upkeep::Upkeep(Core& core, const Options& options) {
  using std::chrono_literals::operator""ms, std::chrono_literals::operator""s;
  const auto& clock = core.options.journal.clock;

  Repeat("folding", 100ms, [&, on_folds = options.on_folds](const auto& stop) -> absl::Status {
    Pace pace = Pace::InBackground(core.slow_lane, [&] { return stop.stop_requested(); });
    ASSIGN_OR_RETURN(const int count,
                     FoldTensors(core.cache.loader(), core.journal.TakeDueFolds(), pace));
    on_folds(count);
    return absl::OkStatus();
  });

  Repeat("sweeping", 1s, [&](const auto& stop) {
    for (bool has_more = true; has_more && !stop.stop_requested();) {
      ASSIGN_OR_RETURN(has_more, SweepSome(*core.store, clock()));
    }
    return core.scopes.ForgetDeletedSnapshots();
  });

  Repeat("keeping to the limits", 5s, [&, next_expiry = Time()](const auto&) mutable {
    const Limits& limits = core.options.limits;
    RETURN_IF_ERROR(core.tensor_count.RecountIfInUse());
    RETURN_IF_ERROR(ForgetExcessClients(*core.store, limits.max_writers, limits.max_sources));
    if (clock() < next_expiry) return absl::OkStatus();
    next_expiry = clock() + std::chrono::hours(1);
    return ForgetExpiredClients(*core.store, clock());
  });

  const auto idle = options.expire_idle_scopes;
  if (idle.count() == 0) return;
  const auto period = std::min<std::chrono::milliseconds>(idle / 4, std::chrono::hours(1));
  Repeat("expiring idle scopes", period, [&, idle](const auto&) -> absl::Status {
    ASSIGN_OR_RETURN(const auto scopes,
                     core.scopes.DeleteIdle(std::chrono::ceil<std::chrono::seconds>(idle)));
    for (const std::string& scope : scopes)
      spdlog::info("scope {} was idle, and has expired", Printable(scope));
    return absl::OkStatus();
  });
}

void Upkeep::Repeat(const char* what, std::chrono::milliseconds period, Chore chore) {
  threads_.push_back(RunPeriodically(
      period, [what, chore = std::move(chore), failing = false](const auto& stop) mutable {
        const absl::Status status = chore(stop);
        if (!std::exchange(failing, !status.ok()) && failing && !IsPassing(status))
          spdlog::warn("{} has failed, and will be tried again: {}", what, MessageOf(status));
      }));
}

}  // namespace calibrant
