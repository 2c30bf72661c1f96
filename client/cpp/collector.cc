#include "client/cpp/collector.h"

#include <utility>

#include "client/cpp/host_copy.h"
#include "common/answers.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

absl::Status AddOnHost(Accumulator& accumulator, const TensorView& tensor,
                       const BatchOptions& options) {
  ASSIGN_OR_RETURN(Summary summary, accumulator.Summarize(ViewOf(tensor, options)));
  return accumulator.Add(std::move(summary));
}

}  // namespace

absl::Status Collector::Declare(std::string_view name, const Settings& settings) {
  return Annotate(Add(name, {.settings = settings}, [](Accumulator&) { return absl::OkStatus(); }),
                  TensorLabel(name));
}

absl::Status Collector::Observe(std::string_view name, const TensorView& tensor,
                                const BatchOptions& options) {
  const auto add = [&](Accumulator& accumulator) {
    return AddOnHost(accumulator, tensor, options);
  };
  return Annotate(Add(name, options, add), TensorLabel(name));
}

absl::Status Collector::Observe(std::string_view name, const CudaTensor& tensor,
                                const BatchOptions& options) {
  const auto add = [&](Accumulator& accumulator) {
    absl::Status status = accumulator.Add(CudaBatchView{ViewOf(tensor.view, options), {{tensor}}});
    if (!absl::IsUnavailable(status)) return status;
    WarnOfHostCopy(name, MessageOf(status), nullptr);
    return WithHostCopy(tensor, options, std::bind_front(AddOnHost, std::ref(accumulator)));
  };
  return Annotate(Add(name, options, add), TensorLabel(name));
}

absl::Status Collector::Merge(const Collector& other) {
  RETURN_IF_ERROR(other.Collect());
  for (const auto& [key, theirs] : other.entries_) {
    const auto mine = entries_.find(key);
    if (mine == entries_.end()) continue;
    absl::Status fits = mine->second.settings.CheckTracksLike(theirs.settings);
    fits.Update(mine->second.accumulator.CheckAdd(theirs.accumulator.summary()));
    RETURN_IF_ERROR(Annotate(fits, TensorLabel(theirs.name)));
  }
  for (const auto& each : other.entries_) {
    const Entry& theirs = each.second;
    RETURN_IF_ERROR(Add(theirs.name, {.settings = theirs.settings}, [&](Accumulator& accumulator) {
      return accumulator.Add(theirs.accumulator.summary());
    }));
  }
  return absl::OkStatus();
}

absl::StatusOr<Stats> Collector::Get(std::string_view name, const GetOptions& options) const {
  const std::string label = TensorLabel(name);
  if (!options.snapshot.empty() || options.trace)
    return InvalidArgument("{}: a collector has no snapshots and no trace", label);
  const auto found = entries_.find(KeyOf(name));
  if (found == entries_.end()) return NotFound("{}: the collector has no such name", label);
  const Entry& entry = found->second;
  RETURN_IF_ERROR(Annotate(entry.accumulator.Collect(), label));
  return Annotate(AnswerFrom(entry.accumulator.summary(), entry.name, entry.settings,
                             {options.recipe, options.histogram, options.quantiles}),
                  label);
}

absl::StatusOr<std::vector<Stats>> Collector::List(const ListOptions& options) const {
  RETURN_IF_ERROR(Collect());
  const GetOptions each = {
      .recipe = options.recipe, .snapshot = options.snapshot, .quantiles = options.quantiles};
  std::vector<Stats> all;
  for (const auto& [key, entry] : entries_) {
    if (!Matches(entry.name, options.match)) continue;
    ASSIGN_OR_RETURN(all.emplace_back(), Get(entry.name, each));
  }
  return all;
}

absl::Status Collector::Clear() {
  absl::Status status;
  for (auto& [key, entry] : entries_)
    status.Update(Annotate(entry.accumulator.Clear(), TensorLabel(entry.name)));
  return status;
}

absl::Status Collector::Collect() const {
  for (const auto& [key, entry] : entries_) entry.accumulator.StartCollecting();
  absl::Status status;
  for (const auto& [key, entry] : entries_)
    status.Update(Annotate(entry.accumulator.Collect(), TensorLabel(entry.name)));
  return status;
}

absl::Status Collector::Add(std::string_view name, const BatchOptions& options,
                            const std::function<absl::Status(Accumulator&)>& add) {
  RETURN_IF_ERROR(ValidateName(name));
  if (options.step) return InvalidArgument("a collector is one step; give the step to Merge");
  const auto found = entries_.find(KeyOf(name));
  const bool fresh = found == entries_.end();
  Settings settings =
      options.settings.value_or(fresh ? Settings{.axis = options.axis} : found->second.settings);
  RETURN_IF_ERROR(settings.Validate());
  Entry created = {std::string(name), settings, Accumulator(settings)};
  Entry& entry = fresh ? created : found->second;
  RETURN_IF_ERROR(entry.settings.CheckTracksLike(settings));

  RETURN_IF_ERROR(add(entry.accumulator));
  entry.settings.Update(settings);
  if (fresh) entries_.emplace(KeyOf(name), std::move(created));
  return absl::OkStatus();
}

}  // namespace calibrant
