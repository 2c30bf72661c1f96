// The large half of a tensor's state. The small half is the Outline.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "kernels/summary/window.h"
#include "server/state/edit.h"
#include "server/state/outline.h"
#include "server/state/tracer.h"

namespace calibrant {

// A tensor's summaries and its trace. Only a read needs them. Not thread-safe.
class Contents {
 public:
  // Makes the contents of a tensor that has had no values.
  explicit Contents(const Outline& outline)
      : window_(outline.record().settings.window), tracer_({.first_seen = outline.create_time()}) {}

  Contents(Window window, Tracer tracer) : window_(std::move(window)), tracer_(std::move(tracer)) {}

  const Window& window() const { return window_; }
  const Tracer& tracer() const { return tracer_; }
  int64_t Bytes() const { return window_.Bytes() + tracer_.Bytes(); }

  // `summary` is the edit's summary, and `step` is the step at which Outline::Apply placed the
  // edit.
  void Apply(const Edit& edit, const Summary& summary, std::optional<int64_t> step) {
    const bool has_summary = step && !summary.channels.empty();
    const bool extends = can_extend_ && edit.continues;
    can_extend_ = has_summary || extends;
    if (step) tracer_.Add(edit.arrival, *step, edit.total);
    if (has_summary) extends ? window_.Extend(summary) : window_.Add(*step, summary);
  }

 private:
  Window window_;
  Tracer tracer_;
  bool can_extend_ = false;  // Whether the window has taken the previous edit.
};

}  // namespace calibrant
