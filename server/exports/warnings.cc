#include "server/exports/warnings.h"

#include <algorithm>
#include <cmath>

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

using Concerned = std::vector<const Stats*>;

// A warning travels in an HTTP header too.
std::string ShortLabel(const Stats& stats) { return "tensor " + Printable(stats.name, 200); }

std::string CountOf(const Concerned& concerned) {
  return fmt::format("{} range{}", concerned.size(), concerned.size() == 1 ? "" : "s");
}

std::string OfDefaultMethod(const Concerned& concerned) {
  const Stats& worst = **std::ranges::min_element(
      concerned, {}, [](const Stats* stats) { return stats->sqnr_db.value_or(HUGE_VAL); });
  std::string cost;
  if (worst.clipped_fraction > 0.0) {
    cost = fmt::format(" That clips {:.2g}% of {}, for an SQNR of {:.1f} dB.",
                       100 * *worst.clipped_fraction, ShortLabel(worst), *worst.sqnr_db);
  }
  return fmt::format(
      "no method was chosen, so the export took {} by method sigma, the mean ± {}σ.{} A whole "
      "network seldom survives such clipping; choose a method such as mse or minmax",
      CountOf(concerned), worst.recipe.k, cost);
}

std::string OfOtherBits(const Concerned& concerned) {
  return fmt::format(
      "format onnxruntime holds no bit width, and {} has {} bits; ONNX Runtime uses 8 unless "
      "quantize_static is given an activation_type of that width",
      ShortLabel(*concerned[0]), concerned[0]->recipe.bits);
}

std::string OfNanOnly(const Concerned& concerned) {
  return fmt::format("the export set {} to [0, 0] for want of finite values; {} had only NaN",
                     CountOf(concerned), ShortLabel(*concerned[0]));
}

}  // namespace

std::vector<std::string> WarningsFor(const ExportPlan& plan,
                                     std::span<const ExportedTensor> tensors) {
  std::vector<std::string> warnings;
  const auto warn_if = [&](const auto& concerns, std::string (*text)(const Concerned&)) {
    Concerned concerned;
    for (const ExportedTensor& tensor : tensors) {
      if (concerns(tensor.stats)) concerned.push_back(&tensor.stats);
    }
    if (!concerned.empty()) warnings.push_back(text(concerned));
  };
  warn_if(
      [&](const Stats& stats) {
        const std::optional<Recipe>& asked = plan.recipe ? plan.recipe : stats.settings.recipe;
        return asked->method == Method::kDefault && stats.recipe.method == Method::kSigma;
      },
      OfDefaultMethod);
  if (plan.format == ExportFormat::kOnnxRuntime) {
    warn_if([](const Stats& stats) { return stats.recipe.bits != 8; }, OfOtherBits);
    warn_if([](const Stats& stats) { return stats.count == 0 && stats.nan_count > 0; }, OfNanOnly);
  }
  return warnings;
}

}  // namespace calibrant
