#include "client/python/native/cuda.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "client/python/native/conversions.h"
#include "common/background_drain.h"
#include "kernels/cuda/gpu.h"

namespace calibrant::python {
namespace {

// A DLPack capsule or a NumPy array. It keeps the tensor alive, and takes the GIL to let go of it.
using Exported = nb::ndarray<nb::ro>;
using ExportedShard = std::tuple<Exported, uintptr_t, Shape>;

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

TensorView ViewOf(const Exported& array) {
  const size_t rank = array.ndim();
  return {TypeOf(array.dtype()),
          array.data(),
          {array.shape_ptr(), array.shape_ptr() + rank},
          {array.stride_ptr(), array.stride_ptr() + rank}};
}

void MakeBatch(CudaBatchView* self, Shape shape, const std::vector<ExportedShard>& shards,
               bool hold, const std::optional<Exported>& mask, nb::handle selection) {
  CudaBatchView batch;
  auto exported = std::make_shared<std::vector<Exported>>();
  for (const auto& [array, stream, origin] : shards) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): Python knows a stream as a number.
    batch.shards.push_back({{ViewOf(array), reinterpret_cast<CUstream_st*>(stream)}, origin});
    exported->push_back(array);
  }
  TensorView whole = batch.shards.at(0).tensor.view;
  whole.shape = std::move(shape);
  whole.strides.clear();
  if (mask) exported->push_back(*mask);
  batch.whole =
      BatchOf(std::move(whole), mask ? std::optional(ViewOf(*mask)) : std::nullopt, selection);
  if (hold) batch.owner = std::move(exported);
  new (self) CudaBatchView(std::move(batch));
}

}  // namespace

void DefineCuda(nb::module_& module) {
  nb::class_<CudaBatchView>(module, "CudaBatch")
      .def("__init__", MakeBatch, nb::arg("shape"), nb::arg("shards"), nb::arg("hold"),
           nb::arg("mask").none(), nb::arg("selection"))
      .def("summarize_in_background", [](const CudaBatchView& self, const Accumulator& like) {
        return ValueOf(WithoutGil([&] { return SummarizeInBackground(self, like.settings()); }));
      });
  nb::class_<FutureSummary>(module, "FutureSummary").def("wait", [](const FutureSummary& self) {
    const FutureSummary mine = self;  // Several threads may wait.
    WithoutGil([&] { mine.wait(); });
    Check(mine.get().status());
    return nb::bytes(mine.get()->data(), mine.get()->size());
  });
  module.def("side_stream", [](int ordinal) {
    cuda::Gpu* gpu = ValueOf(WithoutGil([&] { return cuda::Gpu::Open(ordinal); }));
    return reinterpret_cast<uintptr_t>(gpu->side_stream());
  });
  module.def("await_side_stream", [](int ordinal) {
    cuda::Gpu& gpu = *ValueOf(cuda::Gpu::Open(ordinal));
    // If the GPU has failed, the drain will say so.
    WithoutGil([&] { gpu.context().Try(&cuda::Driver::cuStreamSynchronize, gpu.side_stream()); });
  });
}

}  // namespace calibrant::python
