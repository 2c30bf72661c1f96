// Carries a Session over a gRPC stream.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "server/ingest/session.h"
#include "server/rpc/open_call.h"
#include "server/rpc/pacer.h"

namespace calibrant {

// Reactions only move messages in and out of two queues. All else happens in
// steps, one at a time, on a worker. Each queue is bounded: a full inbox is not
// read into, and a full outbox stops the steps that empty the inbox.
//
// Messages are raw bytes, because gRPC reports one that it cannot parse as the
// end of the stream, which would then finish with OK.
class StreamReactor final : public grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>,
                            public std::enable_shared_from_this<StreamReactor> {
 public:
  // `queue_share` gives the bytes that each stream's messages may take just now.
  StreamReactor(OpenCall call, std::function<int64_t()> queue_share)
      : call_(std::move(call)), queue_share_(std::move(queue_share)) {}

  // The reactor keeps itself alive from here until it has called `on_done`.
  void Start(bool quantize_all, std::function<void()> on_done);

  // Reads no more, and finishes with Unavailable once all that was read is
  // durable and answered.
  void Drain();

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override;

 private:
  void Step();
  absl::Status Handle(grpc::ByteBuffer& message);

  // These need `mu_`.
  void ScheduleStep();
  void EndInput(const absl::Status& status);
  void DropInbox();
  void Pump();
  bool HasInput() const;

  // How far a paced client may be ahead of its worker. Each queue takes half as much.
  int64_t WindowBytes() const;

  OpenCall call_;
  const std::function<int64_t()> queue_share_;
  std::function<void()> on_done_;
  std::shared_ptr<StreamReactor> self_;
  grpc::ByteBuffer read_buffer_;    // gRPC's while `reading_`.
  grpc::ByteBuffer write_buffer_;   // gRPC's while `writing_`.
  std::optional<Session> session_;  // The running step's.
  StreamPacer pacer_;               // Likewise.

  std::mutex mu_;  // Guards all below.
  std::deque<grpc::ByteBuffer> inbox_;
  std::deque<v1::StreamResponse> outbox_;
  std::vector<std::unique_ptr<Quota::Lease>> outbox_memory_;
  int64_t inbox_bytes_ = 0;
  int64_t outbox_bytes_ = 0;
  bool backlog_ = false;  // The session has yet to finish a message.
  bool blocked_ = false;  // It waits for memory.
  bool holding_ = false;  // It holds memory for a tensor that is still arriving.
  bool reading_ = false;
  bool writing_ = false;
  bool stepping_ = false;     // A step is posted or running.
  bool step_again_ = false;   // Something has happened since it began.
  bool input_ended_ = false;  // Nothing more enters the inbox.
  bool broken_ = false;       // Nothing more can be written.
  bool settled_ = false;      // The session has nothing more to say.
  bool finished_ = false;
  absl::Status status_;  // To finish with.
};

}  // namespace calibrant
