#include "client/python/native/fake_quantize.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "client/python/native/conversions.h"
#include "common/fake_quantize.h"

namespace calibrant::python {
namespace {

template <typename T>
T* DataOf(const std::optional<Exported>& array) {
  return array ? static_cast<T*>(const_cast<void*>(array->data())) : nullptr;
}

nb::object RangeFields(const std::optional<Range>& range) {
  if (!range) return nb::none();
  return nb::make_tuple(range->min, range->max, range->scale, range->zero_point);
}

nb::object TensorFields(const Tensor& tensor) {
  return nb::make_tuple(static_cast<int>(tensor.dtype), tensor.shape,
                        nb::bytearray(tensor.data.data(), tensor.data.size()));
}

nb::object CodesFields(const std::optional<Codes>& codes) {
  if (!codes) return nb::none();
  nb::list tensors;
  tensors.append(TensorFields(codes->elements));
  tensors.append(TensorFields(codes->scales));
  if (codes->zero_points) tensors.append(TensorFields(*codes->zero_points));
  return nb::make_tuple(tensors, codes->global_scale);
}

// `tensor` is a TensorView or a CudaTensor.
template <typename AnyTensor>
nb::tuple Run(const AnyTensor& tensor, nb::handle given, const FakeQuantizeOptions& options,
              const FakeQuantizeArrays& arrays) {
  const Recipe recipe = RecipeOf(given);
  const FakeQuantized result =
      ValueOf(WithoutGil([&] { return FakeQuantizeInto(tensor, recipe, arrays, options); }));
  return nb::make_tuple(RangeFields(result.range), CodesFields(result.codes));
}

}  // namespace

void DefineFakeQuantize(nb::module_& module) {
  module.def(
      "fake_quantize",
      [](const Elements& elements, int dtype, nb::handle recipe, std::optional<int> axis,
         bool codes, const Exported& out, const std::optional<Exported>& clipped,
         const std::optional<Exported>& peak) {
        return Run(ViewOf(elements, dtype), recipe, {axis, codes},
                   {DataOf<void>(out), DataOf<uint8_t>(clipped), DataOf<float>(peak)});
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().noconvert(),
      nb::arg().none(), nb::arg().none());
  module.def(
      "fake_quantize_on_gpu",
      [](const Exported& x, uintptr_t stream, nb::handle recipe, std::optional<int> axis,
         const Exported& out, const std::optional<Exported>& clipped,
         const std::optional<Exported>& peak) {
        return Run(CudaTensor{ViewOf(x), StreamOf(stream)}, recipe, {axis},
                   {DataOf<void>(out), DataOf<uint8_t>(clipped), DataOf<float>(peak)});
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(),
      nb::arg().none());
}

}  // namespace calibrant::python
