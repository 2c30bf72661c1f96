// What the dashboard's controls offer, so that a new method, format or export appears there without
// an edit to its pages.
#pragma once

#include <string>

namespace calibrant {

// Returns the text of a JavaScript module that exports each list of choices as a constant.
std::string ChoicesModule();

}  // namespace calibrant
