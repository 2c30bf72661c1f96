#include "client/python/native/conversions.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "kernels/base/status.h"

namespace calibrant::python {
namespace {

template <typename T>
void Read(nb::handle object, const char* field, T& out) {
  const nb::object value = object.attr(field);
  if (!nb::try_cast(value, out))
    Check(InvalidArgument("{} cannot be {}", field, nb::repr(value).c_str()));
}

template <typename Enum>
void ReadName(nb::handle object, const char* field, Enum& out) {
  const nb::object value = object.attr(field);
  std::string choices;
  for (const auto& [known, name] : EnumNames<Enum>::kAll) {
    out = known;
    if (value.equal(nb::cast(name))) return;
    choices += fmt::format("{}{}", choices.empty() ? "" : ", ", name);
  }
  Check(InvalidArgument("{} {} is none of {}", field, nb::repr(value).c_str(), choices));
}

template <typename Enum>
void ReadName(nb::handle object, const char* field, std::optional<Enum>& out) {
  if (!object.attr(field).is_none()) ReadName(object, field, out.emplace());
}

// None is read as empty.
void ReadText(nb::handle object, const char* field, std::string& out) {
  if (!object.attr(field).is_none()) Read(object, field, out);
}

// A number, a tuple of them, or None.
void ReadEnds(nb::handle recipe, const char* field, std::vector<float>& out) {
  const nb::object value = recipe.attr(field);
  if (value.is_none()) return;
  const auto ends = nb::isinstance<nb::tuple>(value) ? nb::cast<std::vector<double>>(value)
                                                     : std::vector{nb::cast<double>(value)};
  out.assign(ends.begin(), ends.end());
}

DType TypeOf(nb::dlpack::dtype given) {
  using enum nb::dlpack::dtype_code;
  constexpr std::pair<nb::dlpack::dtype_code, DType> kKinds[] = {
      {Float, DType::kFloat32}, {Float, DType::kFloat16}, {Bfloat, DType::kBFloat16},
      {Float, DType::kFloat64}, {Int, DType::kInt8},      {UInt, DType::kUint8},
      {Int, DType::kInt16},     {UInt, DType::kUint16},   {Int, DType::kInt32},
      {UInt, DType::kUint32},   {Int, DType::kInt64},     {UInt, DType::kUint64},
      {Bool, DType::kBool}};
  for (const auto& [code, dtype] : kKinds) {
    if (given.code == static_cast<uint8_t>(code) && given.bits == 8 * SizeOf(dtype) &&
        given.lanes == 1) {
      return dtype;
    }
  }
  return ValueOf<DType>(InvalidArgument("its dtype is not supported; cast it to float32"));
}

}  // namespace

void Check(const absl::Status& status) {
  if (status.ok()) return;
  const nb::object error = nb::module_::import_("calibrant.errors")
                               .attr("from_status")(status.raw_code(), MessageOf(status));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

TensorView ViewOf(const Elements& elements, int dtype) {
  if (dtype < static_cast<int>(DType::kFloat32) || dtype > static_cast<int>(DType::kBool) ||
      SizeOf(static_cast<DType>(dtype)) != static_cast<int64_t>(elements.itemsize())) {
    Check(Internal("elements of {} bytes cannot be of type {}", elements.itemsize(), dtype));
  }
  const size_t rank = elements.ndim();
  return {static_cast<DType>(dtype),
          elements.data(),
          {elements.shape_ptr(), elements.shape_ptr() + rank},
          {elements.stride_ptr(), elements.stride_ptr() + rank}};
}

TensorView ViewOf(const Exported& array) {
  const size_t rank = array.ndim();
  return {TypeOf(array.dtype()),
          array.data(),
          {array.shape_ptr(), array.shape_ptr() + rank},
          {array.stride_ptr(), array.stride_ptr() + rank}};
}

CUstream_st* StreamOf(uintptr_t number) {
  return reinterpret_cast<CUstream_st*>(number);  // NOLINT(performance-no-int-to-ptr)
}

BatchView BatchOf(TensorView values, std::optional<TensorView> mask, nb::handle selection) {
  BatchView batch = {.values = std::move(values), .mask = std::move(mask)};
  Read(selection, "axis", batch.axis);
  Read(selection, "mask_axes", batch.selection.mask_axes);
  Read(selection, "lengths", batch.selection.lengths);
  Read(selection, "last_valid", batch.selection.last_valid);
  return batch;
}

Recipe RecipeOf(nb::handle recipe) {
  Recipe out;
  if (!recipe.attr("method").is_none()) ReadName(recipe, "method", out.method);
  Read(recipe, "k", out.k);
  Read(recipe, "percentile", out.percentile);
  ReadEnds(recipe, "min", out.min);
  ReadEnds(recipe, "max", out.max);
  ReadName(recipe, "format", out.format);
  Read(recipe, "bits", out.bits);
  Read(recipe, "narrow_range", out.narrow_range);
  Read(recipe, "symmetric", out.symmetric);
  ReadName(recipe, "convention", out.convention);
  Read(recipe, "per_channel", out.per_channel);
  Read(recipe, "decimals", out.decimals);
  ReadName(recipe, "scale_rule", out.scale_rule);
  Read(recipe, "group_size", out.group_size);
  std::optional<std::pair<int, int>> block;
  Read(recipe, "block", block);
  if (block) out.block = {block->first, block->second};
  Read(recipe, "per_token", out.per_token);
  Check(out.Validate());
  return out;
}

Description DescriptionOf(nb::handle description) {
  Description out;
  ReadName(description, "role", out.role);
  ReadName(description, "dtype", out.dtype);
  ReadText(description, "module", out.module);
  ReadText(description, "port", out.port);
  Read(description, "order", out.order);
  ReadText(description, "graph_name", out.graph_name);
  ReadText(description, "same_as", out.same_as);
  ReadText(description, "scaled_by", out.scaled_by);
  Read(description, "sensitivity", out.sensitivity);
  Read(description, "damage", out.damage);
  Read(description, "training", out.training);
  Check(out.Validate());
  return out;
}

Settings SettingsOf(nb::handle settings) {
  Settings out;
  Read(settings, "axis", out.axis);
  if (const nb::object window = settings.attr("window"); !window.is_none())
    out.window = ValueOf(WindowSpec::Parse(nb::str(window).c_str()));
  ReadName(settings, "histogram", out.histogram);
  std::optional<std::pair<double, double>> valid;
  Read(settings, "valid_range", valid);
  if (valid)
    out.valid_range = {static_cast<float>(valid->first), static_cast<float>(valid->second)};
  Read(settings, "keep_last", out.keep_last);
  if (const nb::object recipe = settings.attr("recipe"); !recipe.is_none())
    out.recipe = RecipeOf(recipe);
  for (const nb::handle trial : settings.attr("trials")) out.trials.push_back(RecipeOf(trial));
  Check(out.Validate());
  return out;
}

}  // namespace calibrant::python
