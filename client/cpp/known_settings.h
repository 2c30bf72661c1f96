// The settings that the client's summaries are made under.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "client/cpp/batch_stream.h"
#include "client/cpp/replicas.h"

namespace calibrant {

// Asks the server once for each name. Thread-safe.
class KnownSettings {
 public:
  KnownSettings(Replicas& replicas, BatchStream& batches)
      : replicas_(replicas), batches_(batches) {}

  // The settings that the server will gather this batch under. The error says why its values have
  // to be sent instead. It waits a second or two at most, and not at all while the server is lost.
  absl::StatusOr<Settings> For(const std::string& name, const BatchOptions& options);

  // Notes that a batch has been summarized under them, so that the name will have them.
  void Remember(const std::string& name, const Settings& settings);

  // For a name, or all, whose settings may have changed.
  void Forget(const std::string& name);
  void ForgetAll();

 private:
  absl::StatusOr<std::optional<Settings>> Ask(const std::string& name);

  Replicas& replicas_;
  BatchStream& batches_;

  std::mutex mu_;
  std::map<std::string, Settings, std::less<>> by_key_;
  // After a question without an answer, the next waits until the stream has settled more batches.
  std::optional<int64_t> unanswered_at_;
};

}  // namespace calibrant
