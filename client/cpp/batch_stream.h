// The callers' side of the exactly-once protocol: queueing batches, and waiting for them.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "client/cpp/batch_ledger.h"
#include "client/cpp/block_pool.h"
#include "client/cpp/options.h"
#include "client/cpp/outgoing_batch.h"
#include "client/cpp/replicas.h"
#include "client/cpp/resend_state.h"
#include "client/cpp/results.h"
#include "client/cpp/stream_loop.h"

namespace calibrant {

// Batches wait in one ResendQueue, in order, until the server says that they are durable. A
// StreamLoop sends them. Destroying the stream drops what is not durable. Thread-safe.
class BatchStream {
 public:
  // `on_refusal` is told the name of each batch that is refused. It must not call the stream.
  BatchStream(Replicas& replicas, const ClientOptions& options, BatchLedger& ledger,
              std::function<void(const std::string&)> on_refusal);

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

 private:
  using Lock = ResendState::Lock;
  using EntryPtr = ResendQueue::EntryPtr;

  absl::StatusOr<Quantized> Submit(Lock& lock, const EntryPtr& entry);
  absl::Status CopyIntoBuffer(Lock& lock, ResendQueue::Entry& entry);
  absl::Status Drain(Lock& lock);
  absl::Status Await(Lock& lock, const std::function<bool()>& done);

  // These need the state's lock.
  absl::Status CheckOpen() const;
  std::string WhyNoRoom(const OutgoingBatch& batch) const;

  const ClientOptions& options_;
  BatchLedger& ledger_;
  BlockPool pool_;
  ResendState state_;
  bool is_closing_ = false;  // Guarded by the state's lock.
  StreamLoop loop_;
};

}  // namespace calibrant
