#include "server/exports/formats.h"

#include <algorithm>

#include "common/json.h"
#include "kernels/base/status.h"
#include "kernels/ranges/conventions.h"
#include "server/exports/safetensors_writer.h"

namespace calibrant {
namespace {

using Tensors = std::span<const ExportedTensor>;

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

std::string RenderJson(Tensors tensors) {
  Json all = Json::object();
  for (const auto& [name, stats] : tensors) AddNew(all, name, JsonOf(stats));
  return Json{{"format", "calibrant"}, {"version", 1}, {"tensors", all}}.dump(2) + "\n";
}

// Labelled MinMax whatever the method: that is the form that holds only ranges.
std::string RenderOnnxRuntime(Tensors tensors) {
  const auto array = [](const std::vector<float>& values) {
    return Json{{"CLS", "numpy.array"}, {"dtype", "float32"}, {"data", values}};
  };
  Json data = Json::object();
  for (const auto& [name, stats] : tensors) {
    AddNew(data, name,
           {{"CLS", "TensorData"},
            {"lowest", array(stats.range->min)},
            {"highest", array(stats.range->max)}});
  }
  const Json method = {{"CLS", "CalibrationMethod"}, {"value", "CalibrationMethod.MinMax"}};
  return Json{{"CLS", "TensorsData"}, {"data", data}, {"calibration_method", method}}.dump(
             2, ' ', /*ensure_ascii=*/true) +
         "\n";
}

absl::StatusOr<std::string> RenderPyTorch(Tensors tensors) {
  SafetensorsWriter file;
  Json recipes = Json::object();
  for (const auto& [name, stats] : tensors) {
    const Range range = Under(Convention::kPyTorch, stats.recipe, *stats.range);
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
  }
  // A state dict does not hold the grid, so a loader needs the recipes to check it.
  return file.Finish({{"format", "pt"}, {"calibrant.recipes", recipes.dump()}});
}

std::string RenderTensorRt(Tensors tensors) {
  std::string text = "TRT-8601-EntropyCalibration2\n";
  for (const auto& [name, stats] : tensors) {
    const float scale = Under(Convention::kOnnx, {.symmetric = true}, *stats.range).scale[0];
    text += fmt::format("{}: {:08x}\n", name, BitCast<uint32_t>(scale));
  }
  return text;
}

// `module.k` gives `module.k_`, and a name without such an ending `module.input_`.
std::string ParameterPrefix(const std::string& name) {
  for (const char* role : {".k", ".v", ".input", ".output"}) {
    if (name.ends_with(role)) return name + "_";
  }
  return name + ".input_";
}

absl::StatusOr<std::string> RenderCompressedTensors(Tensors tensors) {
  SafetensorsWriter file;
  for (const auto& [name, stats] : tensors) {
    Recipe recipe = stats.recipe;
    recipe.narrow_range = false;
    const Range range = Under(Convention::kPyTorch, recipe, *stats.range);
    const std::string prefix = ParameterPrefix(name);
    file.Add(prefix + "scale", {1}, range.scale);
    const bool of_cache = prefix.ends_with(".k_") || prefix.ends_with(".v_");
    if (recipe.format != Format::kInt || (recipe.symmetric && of_cache)) continue;
    // Its integers are signed, affine ones too.
    const int offset = recipe.symmetric ? 0 : 1 << (recipe.bits - 1);
    file.Add<int8_t>(prefix + "zero_point", {1},
                     {static_cast<int8_t>(range.zero_point[0] - offset)});
  }
  return file.Finish({{"format", "pt"}});
}

}  // namespace

absl::Status CheckExpressible(ExportFormat format, const Recipe& recipe) {
  if (format == ExportFormat::kJson) return absl::OkStatus();
  const auto cannot = [&](std::string_view what) {
    return InvalidArgument("format {} cannot express {}", NameOf(format), what);
  };
  const bool compressed = format == ExportFormat::kCompressedTensors;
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

absl::StatusOr<std::string> Render(ExportFormat format, Tensors tensors) {
  switch (format) {
    case ExportFormat::kOnnxRuntime: return RenderOnnxRuntime(tensors);
    case ExportFormat::kPyTorch: return RenderPyTorch(tensors);
    case ExportFormat::kTensorRt: return RenderTensorRt(tensors);
    case ExportFormat::kCompressedTensors: return RenderCompressedTensors(tensors);
    case ExportFormat::kJson: break;
  }
  return RenderJson(tensors);
}

}  // namespace calibrant
