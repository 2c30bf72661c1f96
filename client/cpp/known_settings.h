// The settings that the client's summaries are made under.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "client/cpp/batch_stream.h"
#include "client/cpp/replicas.h"

namespace calibrant {

// Asks the server once for each tensor. Thread-safe.
class KnownSettings {
 public:
  KnownSettings(Replicas& replicas, BatchStream& batches, OnFull on_full)
      : replicas_(replicas), batches_(batches), may_wait_(on_full == OnFull::kBlock) {}

  // The settings that the server will gather this batch under. The error says why its values have
  // to be sent instead. It waits a second or two at most, and not at all while the server is lost.
  // With OnFull::kDrop it never asks the server, and knows only what AskInBackground has learnt.
  absl::StatusOr<Settings> For(const std::string& name, const BatchOptions& options);

  // With OnFull::kDrop, has a thread ask for settings that For lacked. Call it after the batch is
  // queued, since that batch may be the one that creates the tensor.
  void AskInBackground(const std::string& name);

  // Ends that thread. Call it before `batches` is destroyed.
  void StopAsking();

  // Notes that a batch has been summarized under them, so that the tensor will have them.
  void Remember(const std::string& name, const Settings& settings);

  // For a tensor, or all, whose settings may have changed.
  void Forget(const std::string& name);
  void ForgetAll();

 private:
  absl::StatusOr<std::optional<Settings>> Ask(const std::string& name);
  void AnswerQuestions();

  Replicas& replicas_;
  BatchStream& batches_;
  const bool may_wait_;

  std::mutex mu_;  // Guards all below.
  std::map<std::string, Settings, std::less<>> by_key_;
  // After a question without an answer, the next waits until the stream has settled more batches.
  std::optional<int64_t> unanswered_at_;

  // Of the thread that asks in the background.
  std::map<std::string, std::string, std::less<>> questions_;  // Names, by their keys.
  std::set<std::string, std::less<>> absent_keys_;  // The server had no such name. Used once.
  bool is_stopping_ = false;
  std::condition_variable asked_;
  std::thread asker_;
};

}  // namespace calibrant
