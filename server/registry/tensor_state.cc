#include "server/registry/tensor_state.h"

#include <utility>

#include "kernels/base/status.h"

namespace calibrant {

int64_t Edit::Bytes() const {
  return int64_t{sizeof(Edit)} + BytesOf(observation.summary) + std::ssize(description.module) +
         std::ssize(description.graph_name) +
         (observation.kept ? std::ssize(observation.kept->data) : 0);
}

TensorState::TensorState(TensorRecord record, Time first_seen)
    : record_(std::move(record)), window_(record_.settings.window), tracer_(first_seen) {}

absl::StatusOr<TensorState> TensorState::Load(StoredTensor stored) {
  TensorState state(std::move(stored.record));
  const Settings& settings = state.record_.settings;
  ASSIGN_OR_RETURN(state.tracer_, Tracer::FromRows(stored.rows));
  ASSIGN_OR_RETURN(state.window_, Window::FromRows(settings.window, stored.rows));
  if (!state.window_.HasForm(state.record_.channel_count, settings.histogram)) {
    return DataLoss("its stored summaries do not match its settings");
  }
  return state;
}

bool TensorState::Apply(Edit edit) {
  if (edit.recipe) record_.settings.recipe = std::move(edit.recipe);
  record_.settings.description.Update(edit.description);
  Observation& observation = edit.observation;
  if (!observation.summary.HasValues()) return false;
  const int64_t at = StepFor(edit.step);
  if (window_.IsLate(at)) {
    ++record_.late_count;
    return true;
  }
  record_.channel_count = std::ssize(observation.summary.channels);
  tracer_.Add(edit.arrival, at, observation.summary.Total());
  window_.Add(at, std::move(observation.summary));
  memo_ = std::make_shared<RangeMemo>();
  if (at >= record_.last_step.value_or(0)) {
    record_.last_step = at;
    if (observation.kept) kept_ = std::move(observation.kept);
  }
  return false;
}

bool TensorState::WouldHaveData(std::optional<int64_t> step, const Summary& summary) const {
  const int64_t at = StepFor(step);
  if (window_.IsLate(at) || !summary.HasValues()) return window_.Read(false).total.count > 0;
  if (summary.Total().count > 0) return true;
  // A step of nothing but NaN may push the last good one out.
  Window trial = window_;
  trial.Add(at, summary);
  return trial.Read(false).total.count > 0;
}

Reading TensorState::ReadWithTrace(bool with_histograms) const {
  Reading reading = Read(with_histograms);
  reading.trace = tracer_.Read();
  return reading;
}

Reading TensorState::ReadFor(const Recipe& recipe) const {
  std::optional<Range> known = memo_->Find(recipe);
  Reading reading = Read(recipe.NeedsHistogram() && !known);
  reading.known_range = std::move(known);
  return reading;
}

CommitGroup::TensorChange TensorState::TakeChanges() {
  Window::Changes changes = window_.TakeChanges();
  tracer_.TakeChanges(changes.rows);
  return {record_, std::move(changes), std::exchange(kept_, nullptr)};
}

void TensorState::MarkStored(int64_t id, int64_t version) {
  record_.id = id;
  record_.version = version;
}

int64_t TensorState::StepFor(std::optional<int64_t> step) const {
  return step.value_or(record_.last_step.value_or(-1) + 1);
}

}  // namespace calibrant
