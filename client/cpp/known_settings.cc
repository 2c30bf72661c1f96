#include "client/cpp/known_settings.h"

#include <chrono>

#include "common/grpc.h"
#include "common/name.h"
#include "common/protos.h"

namespace calibrant {
namespace {

constexpr std::chrono::seconds kPatience(2);
constexpr size_t kMaxNames = 1 << 18;

}  // namespace

absl::StatusOr<Settings> KnownSettings::For(const std::string& name, const BatchOptions& options) {
  const BatchStream::Progress progress = batches_.progress();
  if (progress.takes_summaries == false)
    return Unavailable("the server is an older release, which takes no summaries");
  std::optional<Settings> settings = progress.takes_summaries ? options.settings : std::nullopt;
  std::unique_lock lock(mu_);
  if (const auto found = by_key_.find(KeyOf(name)); found != by_key_.end()) {
    settings = found->second;
  } else if (!settings && !may_wait_) {
    if (absent_keys_.erase(std::string(KeyOf(name))) == 0)
      return Unavailable(
          "its settings are not known yet, and OnFull::kDrop does not wait for them");
  } else if (!settings) {
    if (unanswered_at_ == progress.settled_count) return Unavailable("the server does not answer");
    lock.unlock();
    const absl::StatusOr<std::optional<Settings>> answer = Ask(name);
    if (answer.ok() && *answer) Remember(name, **answer);
    lock.lock();
    if (!answer.ok()) unanswered_at_ = progress.settled_count;
    ASSIGN_OR_RETURN(settings, Annotate(answer, "the server did not give its settings"));
  }
  if (options.settings) settings = options.settings;
  if (settings && settings->keep_last) return Unavailable("keep_last needs its values");
  return settings.value_or(Settings{.axis = options.axis});
}

void KnownSettings::AskInBackground(const std::string& name) {
  if (may_wait_ || batches_.progress().takes_summaries == false) return;
  const std::lock_guard lock(mu_);
  if (by_key_.contains(KeyOf(name)) || questions_.size() == kMaxNames) return;
  questions_.emplace(KeyOf(name), name);
  if (!asker_.joinable()) asker_ = std::thread(&KnownSettings::AnswerQuestions, this);
  asked_.notify_one();
}

void KnownSettings::StopAsking() {
  {
    const std::lock_guard lock(mu_);
    is_stopping_ = true;
  }
  asked_.notify_one();
  if (asker_.joinable()) asker_.join();
}

void KnownSettings::Remember(const std::string& name, const Settings& settings) {
  const std::lock_guard lock(mu_);
  if (by_key_.size() == kMaxNames) by_key_.clear();
  if (!by_key_.contains(KeyOf(name))) by_key_.emplace(KeyOf(name), settings);
}

void KnownSettings::Forget(const std::string& name) {
  const std::lock_guard lock(mu_);
  const std::string key(KeyOf(name));
  by_key_.erase(key);
  questions_.erase(key);
  absent_keys_.erase(key);
}

void KnownSettings::ForgetAll() {
  const std::lock_guard lock(mu_);
  by_key_.clear();
  questions_.clear();
  absent_keys_.clear();
}

absl::StatusOr<std::optional<Settings>> KnownSettings::Ask(const std::string& name) {
  // A batch that is still queued may be the one that creates the tensor.
  RETURN_IF_ERROR(batches_.DrainName(name, kPatience));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kPatience);
  replicas_.Sign(context);
  v1::GetSettingsRequest request;
  request.set_name(name);
  v1::GetSettingsResponse response;
  RETURN_IF_ERROR(FromGrpc(replicas_.current().stub.GetSettings(&context, request, &response)));
  if (!response.has_settings()) return std::nullopt;
  return FromProto(response.settings());
}

void KnownSettings::AnswerQuestions() {
  std::unique_lock lock(mu_);
  while (true) {
    asked_.wait(lock, [&] { return is_stopping_ || !questions_.empty(); });
    if (is_stopping_) return;
    const auto [key, name] = *questions_.begin();
    lock.unlock();
    const absl::StatusOr<std::optional<Settings>> answer = Ask(name);
    lock.lock();
    if (!answer.ok()) questions_.clear();  // The next batches ask again.
    // A question that was forgotten meanwhile may have an answer that is out of date.
    if (questions_.erase(key) == 0) continue;
    if (by_key_.size() == kMaxNames) by_key_.clear();
    if (absent_keys_.size() == kMaxNames) absent_keys_.clear();
    if (const std::optional<Settings>& settings = *answer) {
      by_key_.emplace(key, *settings);
    } else {
      absent_keys_.insert(key);
    }
  }
}

}  // namespace calibrant
