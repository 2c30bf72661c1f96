#include "kernels/summary/window.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/base/status.h"
#include "kernels/summary/encoding.h"

namespace calibrant {

using Kind = WindowSpec::Kind;

absl::StatusOr<Window> Window::FromRows(WindowSpec spec, std::span<const Row> rows) {
  Window window(spec);
  for (const Row& row : rows) {
    if (row.step == kTailStep) {
      ASSIGN_OR_RETURN(window.tail_, DecodeDigest(row.data));
    } else {
      ASSIGN_OR_RETURN(window.open_[row.step], DecodeSummary(row.data));
    }
  }
  window.value_count_ = window.tail_.total.total();
  for (const auto& [step, summary] : window.open_) window.value_count_ += summary.Total().total();
  return window;
}

bool Window::HasForm(int64_t channel_count, HistogramMode mode) const {
  const auto fits = [&](const auto& part) {
    return std::ssize(part.channels) == channel_count &&
           std::ssize(part.histograms) == HistogramCount(mode, channel_count);
  };
  return (tail_.channels.empty() || fits(tail_)) &&
         std::ranges::all_of(open_, [&](const auto& step) { return fits(step.second); });
}

bool Window::IsLate(int64_t step) const {
  return spec_.kind != Kind::kAll && open_.size() >= Capacity() && step < open_.begin()->first;
}

absl::Status Window::CheckRoomFor(const Summary& summary) const {
  if (summary.Total().total() <= kMaxWindowValues - value_count_) return absl::OkStatus();
  return ResourceExhausted("it would have 2^62 values or more, which its counts cannot hold");
}

void Window::Add(int64_t step, Summary summary) {
  value_count_ += summary.Total().total();
  if (spec_.kind == Kind::kAll) step = 0;
  if (const auto found = open_.find(step); found != open_.end()) {
    found->second.Merge(summary);
  } else {
    open_.emplace(step, std::move(summary));
  }
  changed_.insert(step);
  if (open_.size() > Capacity()) CloseOldestStep();
}

Digest Window::Read(bool with_histograms) const {
  Digest digest = {.extremes_bound_values = spec_.kind != Kind::kDecay};
  if (open_.empty()) return digest;
  const Digest::Options options = {
      spec_.kind == Kind::kDecay ? Digest::Extremes::kAveraged : Digest::Extremes::kOverall,
      with_histograms};
  const int64_t newest = open_.rbegin()->first;
  digest.Add(tail_, Weight(open_.begin()->first, newest), options);
  for (const auto& [step, summary] : open_) digest.Add(summary, Weight(step, newest), options);
  return digest;
}

int64_t Window::Bytes() const {
  int64_t bytes = BytesOf(tail_);
  for (const auto& [step, summary] : open_) bytes += BytesOf(summary);
  return bytes;
}

Window::Changes Window::TakeChanges() {
  Changes changes;
  if (!open_.empty()) changes.oldest_step = open_.begin()->first;
  for (const int64_t step : std::exchange(changed_, {})) {
    changes.rows.push_back({step, step == kTailStep ? Encode(tail_) : Encode(open_.at(step))});
  }
  return changes;
}

size_t Window::Capacity() const {
  if (spec_.kind == Kind::kLast) return spec_.steps;
  return spec_.kind == Kind::kDecay ? kOpenDecaySteps : 1;
}

double Window::Weight(int64_t step, int64_t newest) const {
  return spec_.kind == Kind::kDecay ? std::pow(spec_.decay, static_cast<double>(newest - step)) : 1;
}

void Window::CloseOldestStep() {
  const auto closed = open_.extract(open_.begin());
  changed_.erase(closed.key());
  if (spec_.kind != Kind::kDecay) {
    value_count_ -= closed.mapped().Total().total();
    return;
  }

  const Digest::Options options = {.extremes = Digest::Extremes::kAveraged};
  const double weight = Weight(closed.key(), open_.begin()->first);
  Digest tail;
  tail.Add(tail_, weight, options);
  tail.Add(closed.mapped(), weight, options);
  tail_ = std::move(tail);
  changed_.insert(kTailStep);
}

}  // namespace calibrant
