// The thread that keeps a stream open while there are batches to send.
#pragma once

#include <string>
#include <thread>

#include "client/cpp/batch_ledger.h"
#include "client/cpp/block_pool.h"
#include "client/cpp/observe_call.h"
#include "client/cpp/options.h"
#include "client/cpp/replicas.h"
#include "client/cpp/resend_state.h"

namespace calibrant {

// 128 random bits, for a writer or a merge.
std::string RandomId();

// Whenever the queue is not empty, it asks a server how far that got, and sends the rest. After a
// failure it goes to the next server and begins again, as retries.h says. Thread-safe.
class StreamLoop {
 public:
  StreamLoop(Replicas& replicas, const Labels& labels, ResendState& state, BatchLedger& ledger,
             BlockPool& pool);
  ~StreamLoop();

  // Has the entry that was just queued sent. If it is a small one that wants an answer, and the
  // stream is idle, this thread sends it, which saves a wake-up. The lock is released meanwhile.
  void Send(ResendState::Lock& lock, const ResendQueue::Entry& entry);

  // Fails all calls from now on with `reason`, and ends the stream.
  void Stop(const absl::Status& reason);

 private:
  using Lock = ResendState::Lock;

  // Signs a call, and lets Stop cancel it for as long as it lives.
  class CancellableContext;

  // On the loop's thread. Stream returns OK if this side ended the stream.
  void Run();
  absl::StatusOr<v1::ResumeWriterResponse> AskPosition();
  absl::Status Resume(const v1::ResumeWriterResponse& position);
  absl::Status Stream();
  void SendAll(ObserveCall& call);

  // These need the state's lock.
  bool SendTurn(Lock& lock);
  bool IsEnding() const { return is_broken_ || !state_.stopped.ok(); }
  // A quantize call must see what the client's other calls have written, so it follows them.
  bool MustMove() const { return replica_ != &replicas_.current(); }

  Replicas& replicas_;
  const Labels& labels_;
  ResendState& state_;
  BatchLedger& ledger_;
  BlockPool& pool_;
  v1::Writer writer_;  // Only the loop's thread uses it.

  // Guarded by the state's lock.
  Replicas::Replica* replica_ = nullptr;    // Of the present stream.
  grpc::ClientContext* context_ = nullptr;  // Of the present call.
  ObserveCall* call_ = nullptr;             // While batches may be sent on it.
  bool is_sending_ = false;                 // Some thread has the turn to send.
  bool is_broken_ = false;                  // The present stream has no more replies.

  std::thread thread_;
};

}  // namespace calibrant
