// The objects of docs/api.md.
#pragma once

#include "common/json.h"
#include "server/fleet/survey.h"

namespace calibrant {

Json JsonOf(const Trace& trace);
Json JsonOf(const StepPoint& point);
Json JsonOf(const Diagnosis& diagnosis);  // Its incident.
Json JsonOf(const Diagnosis::Follower& follower);
Json JsonOf(const TensorHealth& row);
Json JsonOf(const Problem& problem);
Json JsonOf(const Source& source);
Json JsonOf(const SurveyedScope& scope);  // Its summary.

}  // namespace calibrant
