#include "server/rpc/handlers.h"

#include <algorithm>

#include "common/chunks.h"
#include "common/name.h"
#include "common/protos.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr int kMaxPageSize = 1000;

// Each holds a few names at most, so this many fit a message.
constexpr int kMaxRefusals = 500;

absl::Status CheckNoSnapshot(const std::string& snapshot) {
  return snapshot.empty() ? absl::OkStatus()
                          : Unimplemented("snapshots are not available in this version");
}

}  // namespace

absl::StatusOr<v1::ResumeWriterResponse> Handle(Registry& registry,
                                                const v1::ResumeWriterRequest& request) {
  ASSIGN_OR_RETURN(const Registry::Resumed resumed,
                   registry.Resume(request.writer().id(), request.writer().epoch(),
                                   request.acknowledged_sequence(), kMaxRefusals));
  v1::ResumeWriterResponse response;
  response.set_epoch(resumed.writer.epoch);
  response.set_durable_sequence(resumed.writer.position);
  for (const RefusedBatch& refused : resumed.refusals) {
    *response.add_refusals() = ToProto(refused.sequence, refused.status);
  }
  response.set_more(resumed.refusals.size() == kMaxRefusals);
  return response;
}

absl::StatusOr<v1::DeclareResponse> Handle(Registry& registry, const v1::DeclareRequest& request) {
  ASSIGN_OR_RETURN(const Settings settings,
                   Annotate(FromProto(request.settings()), TensorLabel(request.name())));
  const auto reuse = request.has_reuse() ? std::optional(request.reuse()) : std::nullopt;
  ASSIGN_OR_RETURN(const bool created, registry.Declare(request.name(), settings, reuse));
  v1::DeclareResponse response;
  response.set_created(created);
  return response;
}

absl::StatusOr<v1::Stats> Handle(Registry& registry, const v1::GetRequest& request) {
  RETURN_IF_ERROR(CheckNoSnapshot(request.snapshot()));
  ASSIGN_OR_RETURN(const auto recipe, Annotate(RecipeIn(request), TensorLabel(request.name())));
  const absl::StatusOr<Stats> stats =
      registry.Get(request.name(), recipe, request.include_histogram());
  if (!stats.ok()) return registry.WithSuggestions(stats.status(), request.name());
  return ToProto(*stats);
}

absl::StatusOr<v1::ListResponse> Handle(Registry& registry, const v1::ListRequest& request) {
  RETURN_IF_ERROR(CheckNoSnapshot(request.snapshot()));
  ASSIGN_OR_RETURN(const auto recipe, RecipeIn(request));
  if (request.page_size() < 0) return InvalidArgument("page_size is negative");
  const int page_size =
      request.page_size() == 0 ? kMaxPageSize : std::min(request.page_size(), kMaxPageSize);
  ASSIGN_OR_RETURN(const auto keys,
                   registry.ListKeys(request.scope(), request.page_token(), page_size + 1));

  v1::ListResponse response;
  size_t bytes = 0;
  int done = 0;
  for (; done < std::min<int64_t>(std::ssize(keys), page_size); ++done) {
    // Of the two spellings, this one leads back to the key even if it ends in ":0".
    const std::string& key = keys[done];
    const auto stats = registry.Get(KeyOf(key) == key ? key : key + ":0", recipe);
    if (absl::IsNotFound(stats.status())) continue;  // Deleted a moment ago.
    RETURN_IF_ERROR(stats.status());
    v1::Stats proto = ToProto(*stats);
    bytes += proto.ByteSizeLong();
    if (bytes > kMaxMessageBytes / 2 && response.tensors_size() > 0) break;
    *response.add_tensors() = std::move(proto);
  }
  if (done < std::ssize(keys)) response.set_next_page_token(keys[done - 1]);
  return response;
}

absl::StatusOr<Tensor> Handle(Registry& registry, const v1::ValueRequest& request) {
  RETURN_IF_ERROR(CheckNoSnapshot(request.snapshot()));
  absl::StatusOr<Tensor> tensor = registry.Value(request.name());
  if (!tensor.ok()) return registry.WithSuggestions(tensor.status(), request.name());
  return tensor;
}

absl::StatusOr<v1::DeleteResponse> Handle(Registry& registry, const v1::DeleteRequest& request) {
  ASSIGN_OR_RETURN(const int64_t count, registry.Delete(request.name(), request.recursive()));
  v1::DeleteResponse response;
  response.set_deleted_count(count);
  return response;
}

}  // namespace calibrant
