// The SDK's side of the exactly-once protocol: numbering, pipelining,
// reconnecting and resending.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "calibrant/v1/calibrant.grpc.pb.h"
#include "client/cpp/options.h"
#include "client/cpp/outgoing_batch.h"
#include "client/cpp/replicas.h"
#include "client/cpp/results.h"
#include "common/assembler.h"

namespace calibrant {

// 128 random bits, for a writer or a merge.
std::string RandomId();

// Batches wait in one queue, in order, until the server says that they are
// durable. A thread of its own connects whenever the queue is not empty, asks
// how far the server got, and sends the rest; another reads the replies. A caller
// that will wait for an answer sends for itself if it can, which saves a wake-up.
// Thread-safe.
class BatchStream {
 public:
  // `on_refusal` is told the name of each batch that is refused. It must not call the stream.
  BatchStream(Replicas& replicas, const ClientOptions& options,
              std::function<void(const std::string&)> on_refusal);

  // Drops what is not durable.
  ~BatchStream();

  absl::Status Observe(OutgoingBatch batch);
  absl::StatusOr<Quantized> Quantize(OutgoingBatch batch, TensorSink output);

  // Waits until all batches so far are durable.
  absl::Status Drain();

  // Waits until the batches so far of one name are durable. Unavailable after `patience`, or as
  // soon as the server is known to be lost.
  absl::Status DrainName(const std::string& name, std::chrono::milliseconds patience);

  struct Progress {
    int64_t settled_count = 0;            // Batches whose fate is known.
    std::optional<bool> takes_summaries;  // None until a server has answered.
  };
  Progress progress();

  // Drains, and returns the refusals since the last flush as one status.
  absl::Status Flush();

  // Takes no more batches, flushes, and ends the connection.
  absl::Status Close();

  // Warns that the name has left data out as late, the first time only.
  void WarnOfLate(const std::string& name);

 private:
  using Clock = std::chrono::steady_clock;
  using Call = grpc::ClientReaderWriter<grpc::ByteBuffer, v1::StreamResponse>;
  using Lock = std::unique_lock<std::mutex>;

  struct Entry {
    int64_t sequence = 0;
    int64_t buffered_bytes = 0;
    absl::Status refusal;      // Final only once the batch is durable.
    absl::Status gpu_failure;  // Why an empty batch was sent in place of its summary.
    bool wants_answer = false;
    absl::StatusOr<Quantized> result = Quantized();  // For the caller that waits.

    // Guards the next three, which may use the caller's memory. Taken before `mu_`.
    std::mutex caller_mu;
    OutgoingBatch batch;
    TensorSink output;
    bool withdrawn = false;  // Its caller has had an error. Written under both locks.

    explicit Entry(OutgoingBatch batch) : batch(std::move(batch)) {}
  };
  using EntryPtr = std::shared_ptr<Entry>;

  // An answer whose chunks are arriving.
  struct Answer {
    EntryPtr entry;  // Null if it was withdrawn and has left the queue.
    absl::StatusOr<Stats> stats;
    ChunkCounter values;
    bool values_open;
    TensorAssembler outliers;  // Their chunks follow the values'.
  };

  // Fails all calls from now on with `reason`, and ends the connection.
  void Stop(const absl::Status& reason);

  // On callers' threads.
  absl::StatusOr<Quantized> Submit(OutgoingBatch batch, TensorSink output);
  absl::Status Await(Lock& lock, const std::function<bool()>& done);
  void Withdraw(Entry& entry, const absl::Status& reason);

  // On the sending thread.
  void Run();
  absl::Status Resume();
  absl::Status Stream();
  absl::Status SendAll(Call& call);

  // On whichever thread has the turn to send.
  absl::StatusOr<bool> SendTurn(Lock& lock);
  std::vector<EntryPtr> TakeUnsent();
  absl::StatusOr<bool> Send(Call& call, const std::vector<EntryPtr>& entries,
                            const v1::StreamRequest& trailer);
  bool Write(Call& call, std::span<const grpc::Slice> parts);

  // On the reading thread.
  absl::Status ReadAll(Call& call);
  absl::Status Receive(v1::StreamResponse& reply, std::optional<Answer>& answer);
  absl::Status BeginAnswer(v1::Quantized& quantized, std::optional<Answer>& answer);
  static absl::Status ReceiveValues(Answer& answer, const std::string& data, bool more);
  void Deliver(Answer answer);

  // These need `mu_`.
  EntryPtr Find(int64_t sequence) const;
  bool HasUnsent() const { return sent_sequence_ < last_sequence_ || flush_wanted_; }
  // A quantize call must see what the client's other calls have written, so it follows them.
  bool MustMove() const { return replica_ != &replicas_.current(); }
  bool IsSettled(const Entry& entry) const;
  void NoteRefusals(const google::protobuf::RepeatedPtrField<v1::Refusal>& refusals);
  void Settle();
  void RequestFlush();
  void StartNewWriter();

  // Signs a call, and lets Stop cancel it for as long as it lives.
  class CancellableContext;

  Replicas& replicas_;
  const ClientOptions& options_;
  const std::function<void(const std::string&)> on_refusal_;
  BlockPool pool_;
  v1::Writer writer_;  // The sending thread's.

  std::mutex mu_;                     // Guards all below.
  std::condition_variable progress_;  // For callers.
  std::condition_variable work_;      // For the sending thread.
  std::condition_variable may_send_;  // For the thread that has the turn.
  std::deque<EntryPtr> queue_;        // Without gaps.
  int64_t buffered_bytes_ = 0;
  int64_t last_sequence_ = 0;
  int64_t sent_sequence_ = 0;       // On the present stream.
  int64_t ever_sent_sequence_ = 0;  // On any stream of this writer.
  int64_t durable_sequence_ = 0;
  int64_t unflushed_bytes_ = 0;
  int64_t sent_bytes_ = 0;        // On the present stream.
  int64_t send_limit_bytes_ = 0;  // Likewise.
  bool flush_wanted_ = false;
  Replicas::Replica* replica_ = nullptr;  // Of the present stream.
  Call* call_ = nullptr;                  // While batches may be sent on it.
  bool sending_ = false;                  // Some thread has the turn.
  grpc::ClientContext* context_ = nullptr;
  bool stream_broken_ = false;
  bool closing_ = false;
  absl::Status stopped_;
  Progress so_far_;

  // Set from a failure until the next progress.
  struct Outage {
    Clock::time_point since;
    Clock::time_point last_failure;
    absl::Status cause;
  };
  std::optional<Outage> outage_;

  std::vector<absl::Status> refusals_;  // The first few of `refusal_count_`.
  int64_t refusal_count_ = 0;
  std::set<std::string> late_names_;

  std::thread sender_;
};

}  // namespace calibrant
