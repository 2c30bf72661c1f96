// Runs surveys beside the server's real work.
#pragma once

#include <functional>
#include <thread>

#include "server/fleet/surveyor.h"

namespace calibrant {

// Starts a thread that begins a survey at most once a second. While the value of `activity` keeps
// changing, surveys get a twentieth of a core, and otherwise half a core. Destroying the thread
// stops it.
std::jthread KeepSurveying(Surveyor& surveyor, SlowLane& lane, std::function<double()> activity);

}  // namespace calibrant
