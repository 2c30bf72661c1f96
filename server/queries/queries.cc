#include "server/queries/queries.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "server/queries/describe.h"

namespace calibrant {
namespace {

// A miss is compared with this many names at most, to bound its cost.
constexpr int kMaxSuggestionCandidates = 2000;

constexpr int kKeysToList = 1000;

}  // namespace

absl::StatusOr<LiveTensor::Access> Queries::Open(const std::string& name,
                                                 const std::string& snapshot, bool with_contents,
                                                 Pace& pace) {
  RETURN_IF_ERROR(pace.Check());
  RETURN_IF_ERROR(ValidateName(name));
  const std::string_view key = KeyOf(name);
  ASSIGN_OR_RETURN(const int64_t id, FindSnapshot(store_, key, snapshot));
  ASSIGN_OR_RETURN(LiveTensor::Access tensor,
                   cache_.Get(id, key)->Open({FreshNow(), with_contents}, pace));
  if (tensor->outline() != nullptr) return tensor;
  return id == kCurrent ? NoSuchName() : NotFound("it is not in snapshot {}", Printable(snapshot));
}

absl::StatusOr<TensorRecord> Queries::ReadRecord(const std::string& name,
                                                 const std::string& snapshot, Pace& pace) {
  ASSIGN_OR_RETURN(const auto tensor, Open(name, snapshot, /*with_contents=*/false, pace));
  return *tensor->record();
}

absl::StatusOr<Reading> Queries::Read(const std::string& name, const std::string& snapshot,
                                      ReadOptions options, Pace& pace) {
  const absl::Cleanup trim = [&] { cache_.Trim(); };
  ASSIGN_OR_RETURN(const auto tensor, Open(name, snapshot, /*with_contents=*/true, pace));
  Reading reading = tensor->Read(options);
  reading.memory = tensor.memory();
  return reading;
}

absl::StatusOr<Stats> Queries::Get(const std::string& name, const GetOptions& options, Pace& pace) {
  const std::string label = TensorLabel(name);
  // The trace bounds the quantiles.
  const ReadOptions wanted = {.histograms = true,
                              .trace = options.trace || !options.question.quantiles.empty()};
  ASSIGN_OR_RETURN(Reading reading, Annotate(Read(name, options.snapshot, wanted, pace), label));
  ASSIGN_OR_RETURN(Stats stats, Annotate(Describe(reading, options.question, pace), label));
  if (!options.trace) stats.trace.reset();
  return stats;
}

absl::StatusOr<Comparison> Queries::Compare(const std::string& name, const std::string& tag,
                                            Pace& pace) {
  const auto read = [&](const std::string& snapshot) -> absl::StatusOr<Reading> {
    ASSIGN_OR_RETURN(Reading reading, Read(name, snapshot, {.histograms = true}, pace));
    RETURN_IF_ERROR(PoolChannels(reading, pace));
    return reading;
  };
  const std::string label = TensorLabel(name);
  ASSIGN_OR_RETURN(const Reading now, Annotate(read(""), label));
  const absl::StatusOr<Reading> then = read(tag);
  if (absl::IsNotFound(then.status())) return Comparison{now.record.name};  // It is newer.
  RETURN_IF_ERROR(Annotate(then.status(), label));
  const std::optional<Drift> drift = DriftOf(now, *then);
  return drift ? Comparison{now.record.name, drift->distance, drift->from_moments}
               : Comparison{now.record.name};
}

absl::StatusOr<Tensor> Queries::Value(const std::string& name, const std::string& snapshot) {
  const std::string label = TensorLabel(name);
  journal_.Flush();  // Kept batches are read from the store.
  Pace pace;
  ASSIGN_OR_RETURN(const TensorRecord record, Annotate(ReadRecord(name, snapshot, pace), label));
  if (!record.settings.keep_last)
    return NoData("{}: it keeps no batch; declare the tensor with keep_last", label);
  ASSIGN_OR_RETURN(const int64_t id, Annotate(FindSnapshot(store_, KeyOf(name), snapshot), label));
  ASSIGN_OR_RETURN(std::optional<Tensor> kept,
                   Annotate(cache_.loader().LoadKept(id, KeyOf(name)), label));
  if (!kept) return NoData("{}: it has had no batch yet", label);
  if (kept->data.empty()) {
    return NoData("{}: its newest batch, of shape {}, was over the {} MiB that keep_last keeps",
                  label, ToString(kept->shape), kMaxKeptBytes >> 20);
  }
  return *std::move(kept);
}

absl::StatusOr<TilePage> Queries::Tiles(const std::string& name, const std::string& snapshot,
                                        int32_t first, Pace& pace) {
  const std::string label = TensorLabel(name);
  journal_.Flush();  // Tiles are read from the store.
  RETURN_IF_ERROR(Annotate(ReadRecord(name, snapshot, pace).status(), label));
  ASSIGN_OR_RETURN(const int64_t id, Annotate(FindSnapshot(store_, KeyOf(name), snapshot), label));
  ASSIGN_OR_RETURN(std::optional<TilePage> page,
                   Annotate(cache_.loader().LoadTiles(id, KeyOf(name), first, pace), label));
  if (!page) return Annotate(NoSuchName(), label);
  return *std::move(page);
}

absl::StatusOr<std::optional<LoadedTensor>> Queries::ReadMonitor(std::string_view key, Pace& pace) {
  RETURN_IF_ERROR(pace.Check());
  return Annotate(cache_.loader().Load(kCurrent, key, {.monitor = true}, pace), TensorLabel(key));
}

absl::StatusOr<std::vector<Diagnosis>> Queries::Incidents(const std::string& scope,
                                                          const Rights& rights, Pace& pace) {
  std::deque<TensorSymptoms> tensors;
  std::vector<const TensorSymptoms*> all;
  for (std::vector<std::string> keys = {""}; !keys.empty();) {
    pace.GiveUpTurn();
    ASSIGN_OR_RETURN(keys, ListKeys(scope, keys.back(), kKeysToList, "", rights));
    for (const std::string& key : keys) {
      ASSIGN_OR_RETURN(const std::optional<LoadedTensor> tensor, ReadMonitor(key, pace));
      if (std::optional<TensorSymptoms> found = tensor ? tensor->Symptoms() : std::nullopt)
        all.push_back(&tensors.emplace_back(*std::move(found)));
    }
    if (keys.size() < kKeysToList) break;
  }
  return Diagnose(all);
}

absl::StatusOr<std::vector<std::string>> Queries::ListKeys(const std::string& scope,
                                                           const std::string& after, int limit,
                                                           const std::string& snapshot,
                                                           const Rights& rights) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  journal_.Flush();
  ASSIGN_OR_RETURN(const int64_t id,
                   Annotate(FindSnapshot(store_, prefix, snapshot), "scope " + Printable(scope)));
  std::vector<std::string> keys;
  for (const std::string& readable : rights.ReadableIn(prefix)) {
    const int left = limit - static_cast<int>(keys.size());
    ASSIGN_OR_RETURN(auto more, calibrant::ListKeys(store_, id, readable, after, left));
    std::ranges::move(more, std::back_inserter(keys));
  }
  return keys;
}

absl::StatusOr<std::vector<SnapshotRecord>> Queries::ListSnapshots(const std::string& scope,
                                                                   int64_t after_id, int limit) {
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(scope));
  return calibrant::ListSnapshots(store_, prefix, after_id, limit);
}

absl::Status Queries::WithSuggestions(const absl::Status& status, const std::string& name,
                                      const Rights& rights) {
  if (!IsNoSuchName(status)) return status;
  const auto inside = calibrant::ListKeys(store_, kCurrent, JoinName(name, ""), "", 1);
  if (inside.ok() && !inside->empty() && rights.CanRead(inside->front())) {
    return NotFound("{}; it is a scope, which holds {}", MessageOf(status), inside->front());
  }
  // Look in the name's own scope first, and then ever further out.
  for (std::string_view prefix = name; !prefix.empty();) {
    prefix.remove_suffix(1);
    prefix = ScopePrefixOf(prefix);
    if (!rights.CanRead(prefix)) break;
    const auto keys = calibrant::ListKeys(store_, kCurrent, prefix, "", kMaxSuggestionCandidates);
    if (!keys.ok()) break;
    if (const auto nearest = NearestNames(KeyOf(name), *keys); !nearest.empty()) {
      return NotFound("{}; did you mean {}?", MessageOf(status), fmt::join(nearest, " or "));
    }
    if (keys->size() == kMaxSuggestionCandidates) break;
  }
  return status;
}

}  // namespace calibrant
