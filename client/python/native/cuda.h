// Defines the module's classes and functions for CUDA tensors.
#pragma once

#include <nanobind/nanobind.h>

namespace calibrant::python {

void DefineCuda(nanobind::module_& module);

}  // namespace calibrant::python
