#include "server/rpc/handlers.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "common/assembler.h"
#include "common/name.h"
#include "common/protos.h"
#include "kernels/base/status.h"
#include "server/exports/export.h"

namespace calibrant {
namespace {

constexpr int kMaxPageSize = 1000;

// Each holds a few names at most, so this many fit a message.
constexpr int kMaxRefusals = 500;

absl::StatusOr<int> PageSize(int requested) {
  if (requested < 0) return InvalidArgument("page_size is negative");
  return requested == 0 ? kMaxPageSize : std::min(requested, kMaxPageSize);
}

// Fills a page with what `describe` gives for each name of a scope, and returns
// the next page's token. A name that is deleted meanwhile is left out.
template <typename Request, typename Item, typename Describe>
absl::StatusOr<std::string> FillPage(Registry& registry, const Request& request,
                                     const std::string& snapshot,
                                     google::protobuf::RepeatedPtrField<Item>& page,
                                     const Describe& describe) {
  ASSIGN_OR_RETURN(const int size, PageSize(request.page_size()));
  ASSIGN_OR_RETURN(const auto keys,
                   registry.ListKeys(request.scope(), request.page_token(), size + 1, snapshot));
  size_t bytes = 0;
  int done = 0;
  for (; done < std::min<int64_t>(std::ssize(keys), size); ++done) {
    absl::StatusOr<Item> item = describe(NameOfKey(keys[done]));
    if (absl::IsNotFound(item.status())) continue;
    RETURN_IF_ERROR(item.status());
    bytes += item->ByteSizeLong();
    if (bytes > kMaxMessageBytes / 2 && !page.empty()) break;
    page.Add(*std::move(item));
  }
  return done < std::ssize(keys) ? keys[done - 1] : "";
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

absl::StatusOr<v1::MergeResponse> Handle(Registry& registry, IncomingMerge merge) {
  ASSIGN_OR_RETURN(MergePlan plan, std::move(merge).Finish());
  ASSIGN_OR_RETURN(MergeOutcome outcome, registry.Merge(std::move(plan)));
  v1::MergeResponse response;
  response.set_merged(outcome.merged);
  outcome.late_names.resize(std::min<size_t>(outcome.late_names.size(), kMaxPageSize));
  response.mutable_late_names()->Add(outcome.late_names.begin(), outcome.late_names.end());
  return response;
}

absl::StatusOr<v1::Stats> Handle(Registry& registry, const v1::GetRequest& request) {
  ASSIGN_OR_RETURN(const auto recipe, Annotate(RecipeIn(request), TensorLabel(request.name())));
  const auto stats =
      registry.Get(request.name(), {recipe, request.include_histogram(), request.snapshot()});
  if (!stats.ok()) return registry.WithSuggestions(stats.status(), request.name());
  return ToProto(*stats);
}

absl::StatusOr<v1::ListResponse> Handle(Registry& registry, const v1::ListRequest& request) {
  ASSIGN_OR_RETURN(const auto recipe, RecipeIn(request));
  const auto describe = [&](const std::string& name) -> absl::StatusOr<v1::Stats> {
    ASSIGN_OR_RETURN(const Stats stats,
                     registry.Get(name, {.recipe = recipe, .snapshot = request.snapshot()}));
    return ToProto(stats);
  };
  v1::ListResponse response;
  ASSIGN_OR_RETURN(
      *response.mutable_next_page_token(),
      FillPage(registry, request, request.snapshot(), *response.mutable_tensors(), describe));
  return response;
}

absl::StatusOr<std::deque<v1::ValueResponse>> Handle(Registry& registry,
                                                     const v1::ValueRequest& request) {
  const absl::StatusOr<Tensor> tensor = registry.Value(request.name(), request.snapshot());
  RETURN_IF_ERROR(registry.WithSuggestions(tensor.status(), request.name()));
  std::deque<v1::ValueResponse> replies(1);
  RETURN_IF_ERROR(PutTensor(tensor->view(), *replies.front().mutable_tensor(), replies));
  return replies;
}

absl::StatusOr<v1::DeleteResponse> Handle(Registry& registry, const v1::DeleteRequest& request) {
  ASSIGN_OR_RETURN(const int64_t count, registry.Delete(request.name(), request.recursive()));
  v1::DeleteResponse response;
  response.set_deleted_count(count);
  return response;
}

absl::StatusOr<v1::Snapshot> Handle(Registry& registry, const v1::CreateSnapshotRequest& request) {
  ASSIGN_OR_RETURN(const Snapshot snapshot,
                   registry.CreateSnapshot(request.scope(), request.tag()));
  return ToProto(snapshot);
}

absl::StatusOr<v1::ListSnapshotsResponse> Handle(Registry& registry,
                                                 const v1::ListSnapshotsRequest& request) {
  ASSIGN_OR_RETURN(const int size, PageSize(request.page_size()));
  int64_t after_id = 0;
  if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &after_id)) {
    return InvalidArgument("page_token is not one that this call gave");
  }
  ASSIGN_OR_RETURN(const auto records, registry.ListSnapshots(request.scope(), after_id, size + 1));
  v1::ListSnapshotsResponse response;
  for (int i = 0; i < size && i < std::ssize(records); ++i)
    *response.add_snapshots() = ToProto(records[i].snapshot);
  if (std::ssize(records) > size)
    response.set_next_page_token(std::to_string(records[size - 1].id));
  return response;
}

absl::StatusOr<v1::DeleteSnapshotResponse> Handle(Registry& registry,
                                                  const v1::DeleteSnapshotRequest& request) {
  RETURN_IF_ERROR(registry.DeleteSnapshot(request.scope(), request.tag()));
  return v1::DeleteSnapshotResponse();
}

absl::StatusOr<v1::RestoreResponse> Handle(Registry& registry, const v1::RestoreRequest& request) {
  ASSIGN_OR_RETURN(const int64_t count, registry.Restore(request.scope(), request.tag()));
  v1::RestoreResponse response;
  response.set_tensor_count(count);
  return response;
}

absl::StatusOr<v1::CompareResponse> Handle(Registry& registry, const v1::CompareRequest& request) {
  RETURN_IF_ERROR(ValidateTag(request.tag()));
  RETURN_IF_ERROR(
      registry.ListKeys(request.scope(), "", 0, request.tag()).status());  // That it exists.
  const auto describe =
      [&](const std::string& name) -> absl::StatusOr<v1::CompareResponse::Comparison> {
    ASSIGN_OR_RETURN(const Comparison comparison, registry.Compare(name, request.tag()));
    v1::CompareResponse::Comparison proto;
    proto.set_name(comparison.name);
    if (comparison.drift) proto.set_drift(*comparison.drift);
    return proto;
  };
  v1::CompareResponse response;
  ASSIGN_OR_RETURN(*response.mutable_next_page_token(),
                   FillPage(registry, request, "", *response.mutable_comparisons(), describe));
  return response;
}

absl::StatusOr<std::deque<v1::ExportResponse>> Handle(Registry& registry,
                                                      const v1::ExportRequest& request) {
  ExportPlan plan = {.scope = request.scope(),
                     .snapshot = request.snapshot(),
                     .rename = {request.rename().begin(), request.rename().end()},
                     .skip_missing = request.missing() == v1::ExportRequest::MISSING_SKIP};
  ASSIGN_OR_RETURN(plan.format, EnumOf<ExportFormat>("format", request.format(), std::nullopt));
  ASSIGN_OR_RETURN(plan.recipe, RecipeIn(request));
  ASSIGN_OR_RETURN(const ExportedFile file, Export(registry, plan));
  std::deque<v1::ExportResponse> replies;
  for (size_t i = 0; i < file.data.size(); i += kChunkBytes)
    replies.emplace_back().set_data(file.data.substr(i, kChunkBytes));
  for (const std::string& name : file.skipped_names) {
    if (replies.back().skipped_names_size() == kMaxPageSize) replies.emplace_back();
    replies.back().add_skipped_names(name);
  }
  return replies;
}

}  // namespace calibrant
