// Quantization health as Prometheus series, from the latest survey.
#pragma once

#include <cstddef>
#include <string>

#include "server/fleet/survey.h"

namespace calibrant {

// Their labels are users' text, so each kind has a cap.
struct SeriesCaps {
  size_t scopes = 1000;
  size_t tensors = 1000;
};

// In the text exposition format, for what `rights` may read. It computes no range.
std::string SerializeFleetMetrics(const Survey& survey, const Rights& rights, SeriesCaps caps);

}  // namespace calibrant
