// What the user should know of an export that can be written, but may not do what was meant.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "server/exports/formats.h"

namespace calibrant {

// At most one warning of each kind, however many tensors it concerns.
std::vector<std::string> WarningsFor(const ExportPlan& plan,
                                     std::span<const ExportedTensor> tensors);

}  // namespace calibrant
