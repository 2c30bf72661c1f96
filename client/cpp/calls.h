// The shapes of call that the SDK makes, beside its stream of batches.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "client/cpp/connection.h"
#include "common/assembler.h"
#include "common/name.h"
#include "common/protos.h"

namespace calibrant {

using Stub = v1::Calibrant::Stub;
using Retry = Connection::Retry;

// Checked here too, because protobuf cannot carry text that is not UTF-8.
inline absl::StatusOr<std::string> FullName(std::string_view scope, std::string_view name) {
  std::string full_name = JoinName(scope, name);
  if (const absl::Status status = ValidateName(full_name); !status.ok())
    return Annotate(status, TensorLabel(full_name));
  return full_name;
}

template <typename Request, typename Response>
absl::StatusOr<Response> CallUnary(Connection& connection, Retry retry,
                                   grpc::Status (Stub::*method)(grpc::ClientContext*,
                                                                const Request&, Response*),
                                   const Request& request) {
  Response response;
  RETURN_IF_ERROR(connection.Call(retry, [&](Stub& stub, grpc::ClientContext& context) {
    return (stub.*method)(&context, request, &response);
  }));
  return response;
}

// Gives each page to `take`.
template <typename Method, typename Request, typename Take>
absl::Status CallPaged(Connection& connection, Method method, Request request, const Take& take) {
  do {
    ASSIGN_OR_RETURN(const auto page, CallUnary(connection, Retry::kYes, method, request));
    RETURN_IF_ERROR(take(page));
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return absl::OkStatus();
}

// All the replies, at least one, of the call that `start` begins.
template <typename Response, typename Start>
absl::StatusOr<std::deque<Response>> CallStreaming(Connection& connection, const Start& start) {
  std::deque<Response> replies;
  RETURN_IF_ERROR(connection.Call(Retry::kYes, [&](Stub& stub, grpc::ClientContext& context) {
    const auto call = start(stub, context);
    replies.clear();
    for (Response reply; call->Read(&reply);) replies.push_back(std::move(reply));
    return call->Finish();
  }));
  if (replies.empty()) return DataLoss("the server sent no reply");
  return replies;
}

template <typename Call, typename Request>
void WriteAll(Call& call, const std::deque<Request>& requests) {
  for (const Request& request : requests) {
    if (!call.Write(request)) break;  // The server has answered already.
  }
  call.WritesDone();
}

template <typename Request, typename Response>
absl::StatusOr<std::deque<Response>> CallWithTensors(
    Connection& connection,
    std::unique_ptr<grpc::ClientReaderWriter<Request, Response>> (Stub::*method)(
        grpc::ClientContext*),
    const std::deque<Request>& requests) {
  return CallStreaming<Response>(connection, [&](Stub& stub, grpc::ClientContext& context) {
    auto call = (stub.*method)(&context);
    WriteAll(*call, requests);
    return call;
  });
}

// The tensors that begin at `heads`, in the first reply, and go on in the others.
template <typename Response>
absl::StatusOr<std::vector<Tensor>> TakeTensors(const std::vector<v1::Tensor*>& heads,
                                                std::deque<Response>& replies) {
  TensorAssembler assembler;
  for (v1::Tensor* head : heads) RETURN_IF_ERROR(assembler.Begin(*head));
  for (auto reply = replies.begin() + 1; reply != replies.end(); ++reply) {
    RETURN_IF_ERROR(assembler.Add(std::exchange(*reply, {}).chunk()));
  }
  if (!assembler.complete()) return DataLoss("the server sent part of a tensor");
  return std::move(assembler.tensors());
}

// `request` is a GetRequest or a ListRequest.
template <typename Request>
absl::StatusOr<Stats> StatsFor(const Request& request, const v1::Stats& reply) {
  if (reply.quantiles_size() == request.quantiles_size()) return FromProto(reply);
  return Unimplemented("{}: the server is an older release, which has no quantiles",
                       TensorLabel(reply.name()));
}

}  // namespace calibrant
