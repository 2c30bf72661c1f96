// One Observe stream: it writes the queue's batches as messages, and takes in the replies.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/sync_stream.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "client/cpp/batch_ledger.h"
#include "client/cpp/block_pool.h"
#include "client/cpp/resend_state.h"
#include "client/cpp/send_pacer.h"

namespace calibrant {

// One thread at a time may send, while another is in ReadAll. No method may be called with the
// state's lock held.
class ObserveCall {
 public:
  // `max_tensor_bytes` is the most that the server quantizes, or 0 if it has not said.
  ObserveCall(grpc::Channel& channel, grpc::ClientContext& context, int64_t max_tensor_bytes,
              ResendState& state, BatchLedger& ledger, BlockPool& pool);

  // Returns whether the stream is still open.
  bool Send(const ResendQueue::Turn& turn);

  // These end the stream from this side: Close after what has been sent, and Cut at once.
  void Close();
  void Cut();

  // Returns when the stream has ended.
  void ReadAll();

  // After ReadAll. OK if this side ended the stream, and else why it broke.
  absl::Status Finish();

 private:
  bool Pack(ResendQueue::Entry& entry);
  bool PackChunks(ResendQueue::Entry& entry, int64_t chunk_count);
  void Append(grpc::Slice part);
  bool WriteMessage();

  void Acknowledge(const v1::StreamResponse& reply);

  grpc::ClientContext& context_;
  const int64_t max_tensor_bytes_;
  ResendState& state_;
  BatchLedger& ledger_;
  BlockPool& pool_;
  const std::unique_ptr<grpc::ClientReaderWriter<grpc::ByteBuffer, v1::StreamResponse>> stream_;
  SendPacer pacer_;

  // The sender's.
  std::vector<grpc::Slice> message_;  // The parts of the next message.
  int64_t message_bytes_ = 0;
  bool ends_in_chunk_ = false;  // The message holds a chunk, and so takes no batch.
  bool is_closed_ = false;
  bool is_cut_ = false;

  absl::Status protocol_error_;  // The reader's.
};

}  // namespace calibrant
