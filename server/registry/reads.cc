// The registry's reads.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/name.h"
#include "kernels/base/status.h"
#include "server/registry/registry.h"

namespace calibrant {
namespace {

// A miss is compared with this many names at most, to bound its cost.
constexpr int kMaxSuggestionCandidates = 2000;

}  // namespace

absl::StatusOr<std::pair<BatchPlan, Reading>> Registry::Inspect(const BatchHeader& header) {
  const Freshness now = Freshness::Now();
  const std::unique_lock lock = LockFor(header.name, now);
  ASSIGN_OR_RETURN(Admission admission, tensors_.Admit(header, now));
  ASSIGN_OR_RETURN(Effect effect, tensors_.Apply(header, admission, std::nullopt, now, {}));
  return std::pair(std::move(admission.plan), *std::move(effect.reading));
}

absl::StatusOr<Reading> Registry::Read(const std::string& name, const std::string& snapshot,
                                       bool with_histograms, bool with_trace) {
  RETURN_IF_ERROR(ValidateName(name));
  const Freshness now = Freshness::Now();
  const std::unique_lock lock = LockFor(name, now);
  ASSIGN_OR_RETURN(const TensorCache::Ptr tensor, tensors_.Find(name, snapshot, now));
  if (tensor == nullptr) return NoSuchName();
  cache_bytes_ = tensors_.bytes();
  return with_trace ? tensor->state.ReadWithTrace(with_histograms)
                    : tensor->state.Read(with_histograms);
}

absl::StatusOr<Stats> Registry::Get(const std::string& name, const Query& query) {
  ASSIGN_OR_RETURN(const Reading reading,
                   Annotate(Read(name, query.snapshot, true, query.trace), TensorLabel(name)));
  return Annotate(Describe(reading, query.recipe, query.histogram), TensorLabel(name));
}

absl::StatusOr<Tensor> Registry::Value(const std::string& name, const std::string& snapshot) {
  const std::string label = TensorLabel(name);
  AwaitCommits();
  ASSIGN_OR_RETURN(const Reading reading, Annotate(Read(name, snapshot, false), label));
  if (!reading.record.settings.keep_last) {
    return NoData("{}: it keeps no batch; declare the name with keep_last", label);
  }
  ASSIGN_OR_RETURN(std::optional<Tensor> kept,
                   Annotate(store_->LoadKept(reading.record.id), label));
  if (!kept) return NoData("{}: it has had no batch yet", label);
  if (kept->data.empty()) {
    return NoData("{}: its newest batch, of shape {}, was over the {} MiB that keep_last keeps",
                  label, ToString(kept->shape), kMaxKeptBytes >> 20);
  }
  return *std::move(kept);
}

absl::StatusOr<std::vector<std::string>> Registry::ListKeys(const std::string& scope,
                                                            const std::string& after, int limit,
                                                            const std::string& snapshot,
                                                            const Rights& rights) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  AwaitCommits();
  ASSIGN_OR_RETURN(const int64_t id,
                   Annotate(SnapshotId(*store_, prefix, snapshot), "scope " + Printable(scope)));
  std::vector<std::string> keys;
  for (const std::string& readable : rights.ReadableIn(prefix)) {
    const int left = limit - static_cast<int>(keys.size());
    ASSIGN_OR_RETURN(auto more, store_->ListKeys(id, readable, after, left));
    std::ranges::move(more, std::back_inserter(keys));
  }
  return keys;
}

absl::Status Registry::WithSuggestions(const absl::Status& status, const std::string& name,
                                       const Rights& rights) {
  if (!absl::IsNotFound(status) || !MessageOf(status).ends_with(MessageOf(NoSuchName())))
    return status;
  const auto inside = store_->ListKeys(kCurrent, JoinName(name, ""), "", 1);
  if (inside.ok() && !inside->empty() && rights.CanRead(inside->front())) {
    return NotFound("{}; it is a scope, which holds {}", MessageOf(status), inside->front());
  }
  // Look in the name's own scope first, and then ever further out.
  for (std::string_view prefix = name; !prefix.empty();) {
    prefix.remove_suffix(1);
    prefix = ScopePrefixOf(prefix);
    if (!rights.CanRead(prefix)) break;
    const auto keys = store_->ListKeys(kCurrent, prefix, "", kMaxSuggestionCandidates);
    if (!keys.ok()) break;
    if (const auto nearest = NearestNames(KeyOf(name), *keys); !nearest.empty()) {
      return NotFound("{}; did you mean {}?", MessageOf(status), fmt::join(nearest, " or "));
    }
    if (keys->size() == kMaxSuggestionCandidates) break;
  }
  return status;
}

absl::StatusOr<std::vector<SnapshotRecord>> Registry::ListSnapshots(const std::string& scope,
                                                                    int64_t after_id, int limit) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  return store_->ListSnapshots(prefix, after_id, limit);
}

absl::StatusOr<Comparison> Registry::Compare(const std::string& name, const std::string& tag) {
  const std::string label = TensorLabel(name);
  ASSIGN_OR_RETURN(const Reading now, Annotate(Read(name, "", true), label));
  const absl::StatusOr<Reading> then = Read(name, tag, true);
  if (absl::IsNotFound(then.status())) return Comparison{now.record.name};  // It is newer.
  RETURN_IF_ERROR(Annotate(then.status(), label));
  return Comparison{now.record.name, DriftOf(now, *then)};
}

}  // namespace calibrant
