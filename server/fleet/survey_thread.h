// Runs surveys beside the server's real work.
#pragma once

#include <functional>
#include <thread>

#include "server/fleet/surveyor.h"

namespace calibrant {

// A survey begins each second at most. While `activity` keeps changing it gets a twentieth of a
// core, and otherwise half. It ends when the thread is destroyed.
std::jthread KeepSurveying(Surveyor& surveyor, SlowLane& lane, std::function<double()> activity);

}  // namespace calibrant
