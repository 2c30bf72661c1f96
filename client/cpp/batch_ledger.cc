#include "client/cpp/batch_ledger.h"

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr size_t kRefusalsShown = 10;

}  // namespace

void BatchLedger::NoteRefusal(const absl::Status& refusal) {
  const std::lock_guard lock(mu_);
  ++refusal_count_;
  if (refusals_.size() < kRefusalsShown) refusals_.push_back(refusal);
}

absl::Status BatchLedger::TakeRefusals() {
  const std::lock_guard lock(mu_);
  const std::vector<absl::Status> shown = std::exchange(refusals_, {});
  const int64_t count = std::exchange(refusal_count_, 0);
  if (count <= 1) return count == 0 ? absl::OkStatus() : shown[0];
  std::string message = fmt::format("{} batches were refused:", count);
  for (const absl::Status& refusal : shown) message += fmt::format("\n  {}", MessageOf(refusal));
  if (count > std::ssize(shown)) message += "\n  ...";
  return {shown[0].code(), message};
}

void BatchLedger::NoteLate(const std::string& name) {
  if (const std::lock_guard lock(mu_); !late_names_.insert(name).second) return;
  warn_(TensorLabel(name) + ": a batch was older than the window's open steps, and was left out");
}

void BatchLedger::NoteDropped(int64_t count, std::string_view cause) {
  std::unique_lock lock(mu_);
  const bool is_first = count > 0 && dropped_count_ == 0;
  dropped_count_ += count;
  lock.unlock();
  if (is_first) warn_(fmt::format("dropping batches, which dropped_count counts: {}", cause));
}

int64_t BatchLedger::dropped_count() {
  const std::lock_guard lock(mu_);
  return dropped_count_;
}

}  // namespace calibrant
