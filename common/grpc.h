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

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(MessageOf(status))};
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace calibrant
