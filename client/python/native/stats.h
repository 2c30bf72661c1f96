// Statistics without a server, and statistics as the command prints them.
#pragma once

#include <nanobind/nanobind.h>

namespace calibrant::python {

void DefineStats(nanobind::module_& module);

}  // namespace calibrant::python
