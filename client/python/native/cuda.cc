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

using ExportedShard = std::tuple<Exported, uintptr_t, Shape>;

void MakeBatch(CudaBatchView* self, Shape shape, const std::vector<ExportedShard>& shards,
               bool hold, const std::optional<Exported>& mask, nb::handle selection) {
  CudaBatchView batch;
  auto exported = std::make_shared<std::vector<Exported>>();
  for (const auto& [array, stream, origin] : shards) {
    batch.shards.push_back({{ViewOf(array), StreamOf(stream)}, origin});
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
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): several threads may wait.
    const FutureSummary mine = self;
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
