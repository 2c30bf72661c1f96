// The part of calibrant._native that quantizes in this process.
#pragma once

#include <nanobind/nanobind.h>

namespace calibrant::python {

void DefineFakeQuantize(nanobind::module_& module);

}  // namespace calibrant::python
