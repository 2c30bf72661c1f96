#include "client/cpp/client.h"

#include <algorithm>
#include <utility>

#include "client/cpp/connection.h"
#include "common/chunks.h"
#include "common/grpc.h"
#include "common/name.h"
#include "common/protos.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

using Retry = Connection::Retry;
using Stub = v1::Calibrant::Stub;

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

absl::StatusOr<Tensor> ReadTensor(grpc::ClientReader<v1::ValueResponse>& reader) {
  v1::ValueResponse response;
  if (!reader.Read(&response)) return DataLoss("the server sent no tensor");
  ASSIGN_OR_RETURN(ChunkCounter counter, ChunkCounter::Begin(*response.mutable_tensor()));
  Tensor tensor = {counter.dtype(), counter.shape()};
  const auto append = [&](const auto& part) {
    const auto bytes = std::as_bytes(std::span(part.data()));
    tensor.data.insert(tensor.data.end(), bytes.begin(), bytes.end());
    return counter.Add(part.data(), part.more()).status();
  };
  absl::Status status = append(response.tensor());
  while (reader.Read(&response)) status.Update(append(response.chunk()));
  RETURN_IF_ERROR(status);
  return tensor;
}

// Errors from the server name their tensor already.
template <typename Result>
Result Labelled(Result result, const std::string& name) {
  const std::string label = TensorLabel(name);
  if (result.ok() || MessageOf(result.status()).starts_with(label)) return result;
  return Annotate(result.status(), label);
}

}  // namespace

absl::StatusOr<Client> Client::Connect(ClientOptions options) {
  ASSIGN_OR_RETURN(auto connection, Connection::Open(std::move(options)));
  return Client(std::move(connection), "");
}

Client::Client(std::shared_ptr<Connection> connection, std::string scope)
    : connection_(std::move(connection)), scope_(std::move(scope)) {}

Client Client::Scope(std::string_view scope) const {
  return {connection_, JoinName(scope_, scope)};
}

absl::Status Client::Declare(std::string_view name, const Settings& settings,
                             std::optional<bool> reuse) const {
  v1::DeclareRequest request;
  ASSIGN_OR_RETURN(*request.mutable_name(), FullName(name));
  *request.mutable_settings() = ToProto(settings);
  if (reuse) request.set_reuse(*reuse);
  return CallUnary(*connection_, reuse == false ? Retry::kNo : Retry::kYes, &Stub::Declare, request)
      .status();
}

absl::Status Client::Observe(std::string_view name, const TensorView& tensor,
                             const BatchOptions& options) const {
  return Observe(name, TensorSource::Of(tensor), options);
}

absl::Status Client::Observe(std::string_view name, TensorSource tensor,
                             const BatchOptions& options) const {
  ASSIGN_OR_RETURN(const std::string full_name, FullName(name));
  auto batch = OutgoingBatch::Create(full_name, std::move(tensor), options, nullptr);
  const absl::Status status =
      batch.ok() ? connection_->batches().Observe(*std::move(batch)) : batch.status();
  return status.ok() ? status : Annotate(status, TensorLabel(full_name));
}

absl::StatusOr<Quantized> Client::Quantize(std::string_view name, const TensorView& tensor,
                                           const QuantizeOptions& options) const {
  Quantized result = {.values = {tensor.dtype, tensor.shape}};
  const auto append = [&](int64_t offset, std::span<const std::byte> part) {
    std::vector<std::byte>& data = result.values.data;
    data.reserve(ElementCount(tensor.shape) * SizeOf(tensor.dtype));
    data.resize(offset);
    data.insert(data.end(), part.begin(), part.end());
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(result.stats, Quantize(name, TensorSource::Of(tensor), append, options));
  return result;
}

absl::StatusOr<Stats> Client::Quantize(std::string_view name, TensorSource tensor,
                                       TensorSink output, const QuantizeOptions& options) const {
  ASSIGN_OR_RETURN(const std::string full_name, FullName(name));
  ASSIGN_OR_RETURN(OutgoingBatch batch, Labelled(OutgoingBatch::Create(full_name, std::move(tensor),
                                                                       options.batch, &options),
                                                 full_name));
  return Labelled(connection_->batches().Quantize(std::move(batch), std::move(output)), full_name);
}

absl::StatusOr<Stats> Client::Get(std::string_view name, const GetOptions& options) const {
  v1::GetRequest request;
  ASSIGN_OR_RETURN(*request.mutable_name(), FullName(name));
  if (options.recipe) *request.mutable_recipe() = ToProto(*options.recipe);
  request.set_include_histogram(options.histogram);
  ASSIGN_OR_RETURN(const v1::Stats stats,
                   CallUnary(*connection_, Retry::kYes, &Stub::Get, request));
  return FromProto(stats);
}

absl::StatusOr<std::vector<Stats>> Client::List(const std::optional<Recipe>& recipe) const {
  v1::ListRequest request;
  RETURN_IF_ERROR(PrefixOf(scope_).status());
  request.set_scope(scope_);
  if (recipe) *request.mutable_recipe() = ToProto(*recipe);
  std::vector<Stats> all;
  do {
    ASSIGN_OR_RETURN(const v1::ListResponse page,
                     CallUnary(*connection_, Retry::kYes, &Stub::List, request));
    for (const v1::Stats& stats : page.tensors()) {
      ASSIGN_OR_RETURN(all.emplace_back(), FromProto(stats));
    }
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return all;
}

absl::StatusOr<Tensor> Client::Value(std::string_view name) const {
  v1::ValueRequest request;
  ASSIGN_OR_RETURN(*request.mutable_name(), FullName(name));
  absl::StatusOr<Tensor> tensor;
  RETURN_IF_ERROR(connection_->Call(Retry::kYes, [&](Stub& stub, grpc::ClientContext& context) {
    const auto reader = stub.Value(&context, request);
    tensor = ReadTensor(*reader);
    for (v1::ValueResponse unread; reader->Read(&unread);) {
    }
    return reader->Finish();
  }));
  return tensor;
}

absl::StatusOr<int64_t> Client::Delete(std::string_view name, bool recursive) const {
  v1::DeleteRequest request;
  request.set_name(JoinName(scope_, name));
  request.set_recursive(recursive);
  RETURN_IF_ERROR(recursive ? PrefixOf(request.name()).status() : FullName(name).status());
  ASSIGN_OR_RETURN(const v1::DeleteResponse response,
                   CallUnary(*connection_, Retry::kNo, &Stub::Delete, request));
  return response.deleted_count();
}

absl::Status Client::Flush() const { return connection_->batches().Flush(); }

absl::Status Client::Close() const { return connection_->Close(); }

// Checked here too, because protobuf cannot carry a name that is not UTF-8.
absl::StatusOr<std::string> Client::FullName(std::string_view name) const {
  std::string full_name = JoinName(scope_, name);
  if (const absl::Status status = ValidateName(full_name); !status.ok()) {
    return Annotate(status, TensorLabel(full_name));
  }
  return full_name;
}

}  // namespace calibrant
