// Summaries made in this process, to send kilobytes in place of tensors.
//
//   calibrant::Collector collector;
//   collector.Observe("conv1", x);
//   net.Merge(collector, {.key = "partition-12"});
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "client/cpp/options.h"
#include "common/accumulator.h"

namespace calibrant {

// Its names are relative to the scope that it is merged into. An error changes
// nothing. Not thread-safe: give each thread its own, and merge them.
class Collector {
 public:
  struct Entry {
    std::string name;  // As it was first spelled.
    Settings settings;
    Accumulator accumulator;
  };

  // Creates a name, or checks that it has these settings.
  absl::Status Declare(std::string_view name, const Settings& settings = {});

  // Summarizes on the calling thread. A collector is one step, so `options` has none.
  absl::Status Observe(std::string_view name, const TensorView& tensor,
                       const BatchOptions& options = {});

  absl::Status Merge(const Collector& other);

  // By name, without any ":0".
  const std::map<std::string, Entry, std::less<>>& entries() const { return entries_; }

 private:
  // Adds the summary that `summarize` gives, creating the name if need be.
  absl::Status Add(std::string_view name, const Settings* declared, std::optional<int> axis,
                   const std::function<absl::StatusOr<Summary>(const Accumulator&)>& summarize);

  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace calibrant
