// What both ends of a gRPC connection share.
#pragma once

#include <grpcpp/support/status.h>

#include <string>

#include "kernels/base/status.h"

namespace calibrant {

// How often each end pings a silent peer, and how long it waits for the answer.
// A server permits pings at half the interval.
inline constexpr int kKeepaliveIntervalMs = 20'000;
inline constexpr int kKeepaliveTimeoutMs = 20'000;

// Of a paced stream, until the server raises it.
inline constexpr int64_t kFirstSendLimitBytes = 4 << 20;

// A status travels in metadata, of which clients take 8 KiB, with three bytes for each that is not
// ASCII. A longer message would reach them as an error of the transport, so it is cut.
inline grpc::Status ToGrpc(const absl::Status& status) {
  constexpr size_t kMaxSentBytes = 7000;
  const std::string_view message = MessageOf(status);
  size_t end = 0;
  for (size_t sent = 0; end < message.size(); ++end) {
    const auto byte = static_cast<uint8_t>(message[end]);
    if (sent >= kMaxSentBytes && (byte & 0xC0) != 0x80) break;
    sent += byte < ' ' || byte > '~' || byte == '%' ? 3 : 1;
  }
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(message.substr(0, end)) + (end < message.size() ? "..." : "")};
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace calibrant
