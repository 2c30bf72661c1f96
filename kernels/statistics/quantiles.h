// Quantiles, from a histogram. docs/tables.md gives their error.
#pragma once

#include <span>
#include <vector>

#include "kernels/summary/digest.h"

namespace calibrant {

// The whole tensor's value at each level, from 0 to 1. Like NumPy's default, it lies between the
// two values of the nearest ranks. NaN if the digest has no data or no histogram.
std::vector<double> Quantiles(const Digest& digest, std::span<const double> levels);

}  // namespace calibrant
