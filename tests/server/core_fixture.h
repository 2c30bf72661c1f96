// A server's core on a real store, and sessions fed with text-format messages.
#pragma once

#include <google/protobuf/text_format.h>

#include <condition_variable>
#include <mutex>

#include "kernels/cpu/cpu_backend.h"
#include "server/ingest/session.h"
#include "server/queries/describe.h"
#include "tests/server/blocking_core.h"
#include "tests/support/faulty_store.h"
#include "tests/support/scratch_directory.h"
#include "tests/support/stores.h"

namespace calibrant {

// A stream without a network. It gathers all replies into one.
class TestStream {
 public:
  explicit TestStream(const RequestContext& context)
      : session_(context, {.wake = [signal = signal_] { signal->Raise(); }}) {}

  absl::Status Send(const std::string& text) {
    v1::StreamRequest request;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &request)) << text;
    return Send(request);
  }

  absl::Status Send(const v1::StreamRequest& request) {
    RETURN_IF_ERROR(session_.Handle(request));
    while (session_.has_backlog()) RETURN_IF_ERROR(session_.Continue());
    return absl::OkStatus();
  }

  // Waits until all that was sent is durable, or a commit fails.
  absl::Status Flush() {
    RETURN_IF_ERROR(Send("flush: true"));
    while (true) {
      RETURN_IF_ERROR(session_.Poll());
      if (session_.all_durable()) return absl::OkStatus();
      signal_->Await();
    }
  }

  bool blocked() const { return session_.blocked(); }
  absl::Status End() { return session_.End(); }

  // Since the last call.
  v1::StreamResponse Replies() {
    EXPECT_OK(session_.Poll());
    v1::StreamResponse all;
    for (const v1::StreamResponse& reply : session_.TakeReplies()) all.MergeFrom(reply);
    return all;
  }

 private:
  struct Signal {
    void Raise() {
      const std::lock_guard lock(mu);
      raised = true;
      changed.notify_all();
    }
    void Await() {
      std::unique_lock lock(mu);
      changed.wait(lock, [&] { return std::exchange(raised, false); });
    }
    std::mutex mu;
    std::condition_variable changed;
    bool raised = false;
  };

  std::shared_ptr<Signal> signal_ = std::make_shared<Signal>();
  Session session_;
};

class CoreTest : public testing::Test {
 protected:
  CoreTest() { Restart(); }

  void Restart() {
    core_.reset();
    core_ = OpenCore();
  }

  std::unique_ptr<BlockingCore> OpenCore() {
    return std::make_unique<BlockingCore>(Must(OpenFaultyStore(location_, faults_)), options_);
  }

  RequestContext Context(BlockingCore& core) {
    return {core.parts(), *backend_, memory_, /*max_tensor_bytes=*/4000};
  }

  TestStream Open() { return TestStream(Context(*core_)); }

  // Resumes the writer "w", and opens its stream.
  TestStream OpenAsWriter() {
    resumed_ = Must(core_->Resume("w", resumed_.writer.epoch, 0, 100));
    TestStream stream = Open();
    EXPECT_OK(stream.Send(fmt::format("writer {{ id: 'w' epoch: {} }}", resumed_.writer.epoch)));
    return stream;
  }

  // A batch of hand-typed values, with more fields in `rest`.
  static std::string Batch(std::string_view name, std::string_view values,
                           std::string_view rest = "") {
    return fmt::format("batches {{ name: '{}' tensor {{ values: [{}] }} {} }}", name, values, rest);
  }

  // Sends one message on a new stream, and returns the replies once it is durable.
  v1::StreamResponse Exchange(const std::string& text) {
    TestStream stream = Open();
    EXPECT_OK(stream.Send(text));
    EXPECT_OK(stream.Flush());
    return stream.Replies();
  }

  Stats Get(const std::string& name) { return Must(core_->Get(name)); }

  ScratchDirectory directory_;
  std::string location_ = directory_ / "store.db";
  StoreFaults faults_;
  std::atomic<Time> now_ = std::chrono::system_clock::now();
  // Commits happen only when asked for, so that tests decide what is in a group.
  Core::Options options_ = {.journal = {.commit_delay = std::chrono::hours(1),
                                        .check_period = std::chrono::hours(1),
                                        .clock = [this] { return now_.load(); }}};
  Quota memory_{8000};
  std::unique_ptr<Backend> backend_ = NewCpuBackend();
  std::unique_ptr<BlockingCore> core_;
  Journal::Resumed resumed_;
};

// For INSTANTIATE_FOR_EVERY_STORE.
class EachStoreTest : public CoreTest, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "Postgres") {
      SKIP_WITHOUT_POSTGRES();
      location_ = NewPostgresLocation();
    }
    Restart();
  }
};

}  // namespace calibrant
