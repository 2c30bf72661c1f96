// The package's objects as the kernels' types, and their errors as its exceptions.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "common/accumulator.h"
#include "kernels/tensor/tensor.h"

namespace calibrant::python {

namespace nb = nanobind;

// Its own type gives only the size of an element, since bfloat16 has no buffer format.
using Elements = nb::ndarray<nb::ro, nb::device::cpu>;

// A DLPack capsule or a NumPy array. It keeps the tensor alive, and takes the GIL to let go of it.
using Exported = nb::ndarray<nb::ro>;

// Raises the calibrant.Error of the status, if it is one. Needs the GIL.
void Check(const absl::Status& status);

template <typename T>
T ValueOf(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

template <typename Work>
auto WithoutGil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

// `dtype` is the wire's number for the type.
TensorView ViewOf(const Elements& elements, int dtype);
TensorView ViewOf(const Exported& array);

// Python knows a CUDA stream as a number.
CUstream_st* StreamOf(uintptr_t number);

// `selection` is a Selection of calibrant/_tensors/selection.py, which gives all but the two views.
BatchView BatchOf(TensorView values, std::optional<TensorView> mask, nb::handle selection);

// From the SDK's classes of these names. They raise unless it is valid.
Recipe RecipeOf(nb::handle recipe);
Description DescriptionOf(nb::handle description);
Settings SettingsOf(nb::handle settings);

}  // namespace calibrant::python
