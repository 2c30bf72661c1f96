#include "server/exports/formats.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/json.h"
#include "common/name.h"
#include "kernels/base/status.h"
#include "kernels/ranges/conventions.h"
#include "server/exports/safetensors_writer.h"

namespace calibrant {
namespace {

using ExportedTensors = std::span<const ExportedTensor>;

// Appends, since looking a key up in an ordered object takes linear time.
void AddNew(Json& object, const std::string& key, Json value) {
  object.get_ref<Json::object_t&>().emplace_back(key, std::move(value));
}

// The range's scales and zero points by another convention.
Range Under(Convention convention, Recipe recipe, Range range) {
  recipe.convention = convention;
  for (size_t i = 0; i < range.min.size(); ++i) {
    const Quantizer quantizer = QuantizerOf(recipe, FinalEnds(recipe, range.min[i], range.max[i]));
    range.scale[i] = quantizer.grid.scale;
    range.zero_point[i] = quantizer.zero_point;
  }
  return range;
}

Levels UsualLevels(const Recipe& recipe) {
  return recipe.symmetric ? Levels::kSigned : Levels::kUnsigned;
}

// What to add to a level of the pytorch convention, to number it as `levels` says.
int32_t LevelShift(const Recipe& recipe, Levels levels) {
  if (levels == UsualLevels(recipe)) return 0;
  const int32_t half = 1 << (recipe.bits - 1);
  return levels == Levels::kSigned ? -half : half - (recipe.narrow_range ? 1 : 0);
}

std::string RenderJson(ExportedTensors tensors) {
  Json all = Json::object();
  for (const auto& [name, stats] : tensors) AddNew(all, name, JsonOf(stats));
  return Json{{"format", "calibrant"}, {"version", 1}, {"tensors", all}}.dump(2) + "\n";
}

// ONNX Runtime gives a scale the type of its range, and that must be the tensor's.
Json NumpyArray(float end, std::optional<DType> dtype) {
  constexpr float kGreatestHalf = 65504;
  const bool is_half = dtype == DType::kFloat16;
  return {{"CLS", "numpy.array"},
          {"dtype", is_half ? "float16" : "float32"},
          {"data", Json::array({is_half ? std::clamp(end, -kGreatestHalf, kGreatestHalf) : end})}};
}

// Labelled MinMax whatever the method: that is the form that holds only ranges.
std::string RenderOnnxRuntime(ExportedTensors tensors) {
  Json data = Json::object();
  for (const auto& [name, stats] : tensors) {
    const std::optional<DType> dtype = stats.settings.description.dtype;
    AddNew(data, name,
           {{"CLS", "TensorData"},
            {"lowest", NumpyArray(stats.range->min[0], dtype)},
            {"highest", NumpyArray(stats.range->max[0], dtype)}});
  }
  const Json method = {{"CLS", "CalibrationMethod"}, {"value", "CalibrationMethod.MinMax"}};
  return Json{{"CLS", "TensorsData"}, {"data", data}, {"calibration_method", method}}.dump(
             2, ' ', /*ensure_ascii=*/true) +
         "\n";
}

absl::StatusOr<std::string> RenderPyTorch(ExportedTensors tensors, std::optional<Levels> chosen) {
  SafetensorsWriter file;
  Json recipes = Json::object();
  Json roles = Json::object();
  for (const auto& [name, stats] : tensors) {
    Range range = Under(Convention::kPyTorch, stats.recipe, *stats.range);
    for (int32_t& zero_point : range.zero_point)
      zero_point += chosen ? LevelShift(stats.recipe, *chosen) : 0;
    const Shape each = {std::ssize(range.min)};
    const Shape extremes = range.per_channel ? each : Shape();
    file.Add(name + ".scale", each, range.scale);
    file.Add(name + ".zero_point", each, range.zero_point);
    file.Add<uint8_t>(name + ".fake_quant_enabled", {1}, {1});
    file.Add<uint8_t>(name + ".observer_enabled", {1},
                      {0});  // Or the next forward pass overwrites the scale.
    file.Add(name + ".activation_post_process.min_val", extremes, range.min);
    file.Add(name + ".activation_post_process.max_val", extremes, range.max);
    file.Add<float>(name + ".activation_post_process.eps", {1}, {0x1p-23F});
    AddNew(recipes, name, JsonOf(stats.recipe));
    if (const auto role = stats.settings.description.role) AddNew(roles, name, NameOf(*role));
  }
  // A state dict holds neither the grid nor what it is for, so a loader needs these to check it.
  return file.Finish({{"format", "pt"},
                      {"calibrant.recipes", recipes.dump()},
                      {"calibrant.roles", roles.dump()},
                      {"calibrant.levels", std::string(chosen ? NameOf(*chosen) : "")}});
}

// The number that TensorRT puts in a cache's first line.
absl::StatusOr<int> TensorRtNumber(const std::string& version) {
  const std::vector<std::string> parts = absl::StrSplit(version.empty() ? "8.6.1" : version, '.');
  std::array<int, 3> numbers = {};  // A build number and the like may follow these.
  for (size_t i = 0; i < numbers.size(); ++i) {
    int& number = numbers[i];
    if (i >= parts.size() || !absl::SimpleAtoi(parts[i], &number) || number < 0 || number > 99) {
      return InvalidArgument("tensorrt_version must be like 10.3.0, not '{}'",
                             Printable(version, 100));
    }
  }
  const auto [major, minor, patch] = numbers;
  return major * (major < 10 ? 1000 : 10000) + minor * 100 + patch;
}

absl::StatusOr<std::string> RenderTensorRt(ExportedTensors tensors, const std::string& version) {
  ASSIGN_OR_RETURN(const int number, TensorRtNumber(version));
  std::string text = fmt::format("TRT-{}-EntropyCalibration2\n", number);
  for (const auto& [name, stats] : tensors) {
    const float scale = Under(Convention::kOnnx, {.symmetric = true}, *stats.range).scale[0];
    text += fmt::format("{}: {:08x}\n", name, BitCast<uint32_t>(scale));
  }
  return text;
}

absl::StatusOr<std::string> RenderCompressedTensors(ExportedTensors tensors) {
  SafetensorsWriter file;
  for (const auto& [stem, stats] : tensors) {
    Recipe recipe = stats.recipe;
    recipe.narrow_range = false;
    const Range range = Under(Convention::kPyTorch, recipe, *stats.range);
    file.Add(stem + "_scale", {1}, range.scale);
    if (recipe.IsSymmetric()) continue;  // vLLM has no parameter to load a zero point into.
    const int32_t zero_point = range.zero_point[0] + LevelShift(recipe, Levels::kSigned);
    file.Add<int8_t>(stem + "_zero_point", {1}, {static_cast<int8_t>(zero_point)});
  }
  return file.Finish({{"format", "pt"}});
}

}  // namespace

std::string_view ExtensionOf(ExportFormat format) {
  if (format == ExportFormat::kJson || format == ExportFormat::kOnnxRuntime) return "json";
  if (format == ExportFormat::kImatrix) return "gguf";
  return format == ExportFormat::kTensorRt ? "cache" : "safetensors";
}

absl::Status CheckOptions(const ExportPlan& plan) {
  if (plan.levels && plan.format != ExportFormat::kPyTorch)
    return InvalidArgument("levels is for format pytorch, not {}", NameOf(plan.format));
  if (!plan.tensorrt_version.empty() && plan.format != ExportFormat::kTensorRt)
    return InvalidArgument("tensorrt_version is for format tensorrt, not {}", NameOf(plan.format));
  return TensorRtNumber(plan.tensorrt_version).status();
}

absl::Status CheckExpressible(ExportFormat format, const Recipe& recipe) {
  if (format == ExportFormat::kJson) return absl::OkStatus();
  const auto cannot = [&](std::string_view what) {
    return InvalidArgument("format {} cannot express {}", NameOf(format), what);
  };
  const bool compressed = format == ExportFormat::kCompressedTensors;
  if (recipe.HasBlocks()) return cannot(fmt::format("the block recipe {}", recipe.ToLabel()));
  if (recipe.IsPerChannel() && format != ExportFormat::kPyTorch)
    return cannot("a range for each channel");
  if (recipe.format != Format::kInt && !(compressed && recipe.format == Format::kFp8E4M3))
    return cannot(NameOf(recipe.format));
  if ((format == ExportFormat::kTensorRt && recipe.bits != 8) || (compressed && recipe.bits > 8)) {
    return cannot(fmt::format("{} bits", recipe.bits));
  }
  if (format == ExportFormat::kPyTorch && recipe.narrow_range && !recipe.symmetric)
    return cannot("a narrow range that is not symmetric");
  return absl::OkStatus();
}

absl::StatusOr<std::string> Render(const ExportPlan& plan, ExportedTensors tensors) {
  switch (plan.format) {
    case ExportFormat::kOnnxRuntime: return RenderOnnxRuntime(tensors);
    case ExportFormat::kPyTorch: return RenderPyTorch(tensors, plan.levels);
    case ExportFormat::kTensorRt: return RenderTensorRt(tensors, plan.tensorrt_version);
    case ExportFormat::kCompressedTensors: return RenderCompressedTensors(tensors);
    case ExportFormat::kImatrix: return InvalidArgument("format imatrix holds no ranges");
    case ExportFormat::kJson: break;
  }
  return RenderJson(tensors);
}

}  // namespace calibrant
