#include "client/cpp/client.h"

#include <algorithm>
#include <utility>

#include "client/cpp/calls.h"
#include "common/name.h"
#include "common/protos.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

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
  ASSIGN_OR_RETURN(*request.mutable_name(), FullName(scope_, name));
  *request.mutable_settings() = ToProto(settings);
  if (reuse) request.set_reuse(*reuse);
  const auto response =
      CallUnary(*connection_, reuse == false ? Retry::kNo : Retry::kYes, &Stub::Declare, request);
  connection_->known_settings().Forget(request.name());
  return response.status();
}

absl::StatusOr<Quantized> Client::Quantize(std::string_view name, const TensorView& tensor,
                                           const QuantizeOptions& options) const {
  std::vector<std::byte> data;
  const auto append = [&](int64_t offset, std::span<const std::byte> part) {
    data.reserve(ElementCount(tensor.shape) * SizeOf(tensor.dtype));
    data.resize(offset);
    data.insert(data.end(), part.begin(), part.end());
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(Quantized result, Quantize(name, TensorSource::Of(tensor), append, options));
  result.values = {tensor.dtype, tensor.shape, std::move(data)};
  return result;
}

absl::StatusOr<Quantized> Client::Quantize(std::string_view name, TensorSource tensor,
                                           TensorSink output,
                                           const QuantizeOptions& options) const {
  ASSIGN_OR_RETURN(const std::string full_name, FullName(scope_, name));
  ASSIGN_OR_RETURN(OutgoingBatch batch, Labelled(OutgoingBatch::Create(full_name, std::move(tensor),
                                                                       options.batch, &options),
                                                 full_name));
  auto result = connection_->batches().Quantize(std::move(batch), std::move(output));
  if (result.ok() && options.codes && !result->codes)
    result = Unimplemented("the server is an older release, which has no codes");
  return Labelled(std::move(result), full_name);
}

absl::StatusOr<Stats> Client::Get(std::string_view name, const GetOptions& options) const {
  v1::GetRequest request;
  ASSIGN_OR_RETURN(*request.mutable_name(), FullName(scope_, name));
  if (options.recipe) *request.mutable_recipe() = ToProto(*options.recipe);
  request.set_include_histogram(options.histogram);
  request.set_include_trace(options.trace);
  request.set_snapshot(Printable(options.snapshot));
  request.mutable_quantiles()->Add(options.quantiles.begin(), options.quantiles.end());
  ASSIGN_OR_RETURN(const v1::Stats stats,
                   CallUnary(*connection_, Retry::kYes, &Stub::Get, request));
  return StatsFor(request, stats);
}

absl::StatusOr<Gradients> Client::Gradient(std::string_view name, const TensorView& tensor,
                                           const TensorView& upstream,
                                           const GradientOptions& options) const {
  std::deque<v1::GradientRequest> requests(1);
  v1::GradientRequest& request = requests.front();
  ASSIGN_OR_RETURN(*request.mutable_name(), FullName(scope_, name));
  if (options.recipe) *request.mutable_recipe() = ToProto(*options.recipe);
  if (options.axis) request.set_axis(*options.axis);
  request.set_snapshot(Printable(options.snapshot));
  const std::string label = TensorLabel(request.name());
  RETURN_IF_ERROR(Annotate(PutTensor(tensor, *request.mutable_tensor(), requests), label));
  RETURN_IF_ERROR(Annotate(PutTensor(upstream, *request.mutable_upstream(), requests), label));

  ASSIGN_OR_RETURN(auto replies, CallWithTensors(*connection_, &Stub::Gradient, requests));
  v1::GradientResponse& reply = replies.front();
  ASSIGN_OR_RETURN(auto tensors, TakeTensors({reply.mutable_inputs()}, replies));
  return Gradients{std::move(tensors[0]),
                   {reply.min().begin(), reply.min().end()},
                   {reply.max().begin(), reply.max().end()},
                   FromProto(reply.range())};
}

absl::StatusOr<Tensor> Client::Value(std::string_view name, std::string_view snapshot) const {
  v1::ValueRequest request;
  ASSIGN_OR_RETURN(*request.mutable_name(), FullName(scope_, name));
  request.set_snapshot(Printable(snapshot));
  const auto start = [&](Stub& stub, grpc::ClientContext& context) {
    return stub.Value(&context, request);
  };
  ASSIGN_OR_RETURN(auto replies, CallStreaming<v1::ValueResponse>(*connection_, start));
  ASSIGN_OR_RETURN(auto tensors, TakeTensors({replies.front().mutable_tensor()}, replies));
  return std::move(tensors[0]);
}

absl::StatusOr<int64_t> Client::Delete(std::string_view name, bool recursive) const {
  v1::DeleteRequest request;
  request.set_name(JoinName(scope_, name));
  request.set_recursive(recursive);
  RETURN_IF_ERROR(recursive ? PrefixOf(request.name()).status() : FullName(scope_, name).status());
  const auto response = CallUnary(*connection_, Retry::kNo, &Stub::Delete, request);
  connection_->known_settings().ForgetAll();
  RETURN_IF_ERROR(response.status());
  return response->deleted_count();
}

absl::Status Client::Flush() const { return connection_->batches().Flush(); }

absl::Status Client::Close() const { return connection_->Close(); }

int64_t Client::dropped_count() const { return connection_->ledger().dropped_count(); }

}  // namespace calibrant
