#include "server/rpc/handlers.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "common/answers.h"
#include "common/assembler.h"
#include "common/name.h"
#include "common/protos.h"
#include "kernels/base/status.h"
#include "server/exports/export.h"

namespace calibrant {
namespace {

constexpr int kMaxPageSize = 1000;
constexpr size_t kMaxWriterIdBytes = 128;

// Each holds a few names at most, so this many fit a message.
constexpr int kMaxRefusals = 500;

absl::StatusOr<int> PageSize(int requested) {
  if (requested < 0) return InvalidArgument("page_size is negative");
  return requested == 0 ? kMaxPageSize : std::min(requested, kMaxPageSize);
}

// For the calls whose token is a number. The first page's is 0.
absl::StatusOr<int64_t> NumberIn(const std::string& page_token) {
  int64_t number = 0;
  if (page_token.empty() || (absl::SimpleAtoi(page_token, &number) && number >= 0)) return number;
  return InvalidArgument(
      "page_token is not one that this call gave; pass the previous page's next_page_token, or "
      "none for the first page");
}

template <typename Request>
std::vector<double> QuantilesIn(const Request& request) {
  return {request.quantiles().begin(), request.quantiles().end()};
}

// Fills a page with what `describe` gives for each name of a scope, and returns
// the next page's token. A tensor that gives NotFound, as one that is deleted meanwhile does, is
// left out.
template <typename Request, typename Item, typename Describe>
absl::StatusOr<std::string> FillPage(const RequestContext& context, const Request& request,
                                     const std::string& snapshot,
                                     google::protobuf::RepeatedPtrField<Item>& page,
                                     const Describe& describe) {
  ASSIGN_OR_RETURN(const int size, PageSize(request.page_size()));
  ASSIGN_OR_RETURN(const auto keys,
                   context.core.queries.ListKeys(request.scope(), request.page_token(), size + 1,
                                                 snapshot, *context.rights));
  Pace pace = context.NewPace();
  size_t bytes = 0;
  int done = 0;
  for (; done < std::min<int64_t>(std::ssize(keys), size); ++done) {
    absl::StatusOr<Item> item = describe(NameOfKey(keys[done]), pace);
    if (absl::IsNotFound(item.status())) continue;
    RETURN_IF_ERROR(item.status());
    bytes += item->ByteSizeLong();
    if (bytes > kMaxMessageBytes / 2 && !page.empty()) break;
    page.Add(*std::move(item));
  }
  return done < std::ssize(keys) ? keys[done - 1] : "";
}

}  // namespace

absl::StatusOr<AfterCommit<v1::ResumeWriterResponse>> Handle(
    const RequestContext& context, const v1::ResumeWriterRequest& request) {
  const std::string& id = request.writer().id();
  if (id.empty() || id.size() > kMaxWriterIdBytes)
    return InvalidArgument("a writer's id needs 1 to {} bytes, got {}", kMaxWriterIdBytes,
                           id.size());
  ASSIGN_OR_RETURN(auto pending,
                   context.core.journal.Resume(context.rights->Own(id), request.writer().epoch(),
                                               request.acknowledged_sequence(), kMaxRefusals));
  return std::move(pending).Then(
      [max_bytes = context.max_tensor_bytes](const Journal::Resumed& resumed) {
        v1::ResumeWriterResponse response;
        response.set_epoch(resumed.writer.epoch);
        response.set_durable_sequence(resumed.writer.position);
        for (const RefusedBatch& refused : resumed.refusals) {
          *response.add_refusals() = ToProto(refused.sequence, refused.status);
        }
        response.set_takes_summaries(true);
        response.set_max_tensor_bytes(max_bytes);
        response.set_more(resumed.refusals.size() == kMaxRefusals);
        return response;
      });
}

absl::StatusOr<AfterCommit<v1::DeclareResponse>> Handle(const RequestContext& context,
                                                        const v1::DeclareRequest& request) {
  ASSIGN_OR_RETURN(const Settings settings,
                   Annotate(FromProto(request.settings()), TensorLabel(request.name())));
  const auto reuse = request.has_reuse() ? std::optional(request.reuse()) : std::nullopt;
  auto pending = context.core.editor.Declare(request.name(), settings, reuse);
  RETURN_IF_ERROR(context.WithSuggestions(pending.status(), request.name()));
  return std::move(*pending).Then([](bool created) {
    v1::DeclareResponse response;
    response.set_created(created);
    return response;
  });
}

absl::StatusOr<AfterCommit<v1::MergeResponse>> Serve(const RequestContext& context,
                                                     IncomingMerge merge) {
  ASSIGN_OR_RETURN(MergePlan plan, std::move(merge).Finish());
  RETURN_IF_ERROR(Authorize(*context.rights, plan));
  plan.mark.request_id = context.rights->Own(plan.mark.request_id);
  ASSIGN_OR_RETURN(auto pending, context.core.editor.Merge(std::move(plan)));
  return std::move(pending).Then([](MergeOutcome outcome) {
    v1::MergeResponse response;
    response.set_merged(outcome.merged);
    outcome.late_names.resize(std::min<size_t>(outcome.late_names.size(), kMaxPageSize));
    response.mutable_late_names()->Add(outcome.late_names.begin(), outcome.late_names.end());
    return response;
  });
}

absl::StatusOr<v1::GetSettingsResponse> Handle(const RequestContext& context,
                                               const v1::GetSettingsRequest& request) {
  v1::GetSettingsResponse response;
  Pace pace;
  const auto record = context.core.queries.ReadRecord(request.name(), "", pace);
  if (IsNoSuchName(record.status())) return response;
  RETURN_IF_ERROR(Annotate(record.status(), TensorLabel(request.name())));
  *response.mutable_settings() = ToProto(record->settings);
  response.mutable_settings()->clear_recipe();
  response.mutable_settings()->clear_description();
  return response;
}

absl::StatusOr<v1::Stats> Handle(const RequestContext& context, const v1::GetRequest& request) {
  ASSIGN_OR_RETURN(const auto recipe, Annotate(RecipeIn(request), TensorLabel(request.name())));
  Pace pace = context.NewPace();
  const Question question = {recipe, request.include_histogram(), QuantilesIn(request)};
  const auto stats = context.core.queries.Get(
      request.name(), {question, request.snapshot(), request.include_trace()}, pace);
  if (!stats.ok()) return context.WithSuggestions(stats.status(), request.name());
  return ToProto(*stats);
}

absl::StatusOr<v1::ListResponse> Handle(const RequestContext& context,
                                        const v1::ListRequest& request) {
  ASSIGN_OR_RETURN(const auto recipe, RecipeIn(request));
  ASSIGN_OR_RETURN(const std::string prefix, PrefixOf(request.scope()));
  RETURN_IF_ERROR(Annotate(ValidateText(request.match()), "match"));
  const Queries::GetOptions options = {{.recipe = recipe, .quantiles = QuantilesIn(request)},
                                       request.snapshot()};
  RETURN_IF_ERROR(options.question.Validate());
  const auto describe = [&](const std::string& name, Pace& pace) -> absl::StatusOr<v1::Stats> {
    if (!Matches(name.substr(prefix.size()), request.match())) return NotFound("it does not match");
    ASSIGN_OR_RETURN(const Stats stats, context.core.queries.Get(name, options, pace));
    return ToProto(stats);
  };
  v1::ListResponse response;
  ASSIGN_OR_RETURN(
      *response.mutable_next_page_token(),
      FillPage(context, request, request.snapshot(), *response.mutable_tensors(), describe));
  return response;
}

absl::StatusOr<std::deque<v1::ValueResponse>> Handle(const RequestContext& context,
                                                     const v1::ValueRequest& request) {
  const absl::StatusOr<Tensor> tensor =
      context.core.queries.Value(request.name(), request.snapshot());
  RETURN_IF_ERROR(context.WithSuggestions(tensor.status(), request.name()));
  std::deque<v1::ValueResponse> replies(1);
  RETURN_IF_ERROR(PutTensor(tensor->view(), *replies.front().mutable_tensor(), replies));
  return replies;
}

absl::StatusOr<std::deque<v1::SecondMomentsResponse>> Handle(
    const RequestContext& context, const v1::SecondMomentsRequest& request) {
  Pace pace = context.NewPace();
  absl::StatusOr<TilePage> page =
      context.core.queries.Tiles(request.name(), request.snapshot(), request.first_tile(), pace);
  RETURN_IF_ERROR(context.WithSuggestions(page.status(), request.name()));
  std::deque<v1::SecondMomentsResponse> replies(1);
  replies.front().set_channel_count(page->channel_count);
  replies.front().set_next_tile(page->next);
  for (v1::Tile& tile : page->tiles) *replies.emplace_back().mutable_tile() = std::move(tile);
  return replies;
}

absl::StatusOr<v1::DeleteResponse> Handle(const RequestContext& context,
                                          const v1::DeleteRequest& request) {
  const absl::StatusOr<int64_t> count =
      context.core.scopes.Delete(request.name(), request.recursive(), *context.rights);
  RETURN_IF_ERROR(context.WithSuggestions(count.status(), request.name()));
  v1::DeleteResponse response;
  response.set_deleted_count(*count);
  return response;
}

absl::StatusOr<v1::Snapshot> Handle(const RequestContext& context,
                                    const v1::CreateSnapshotRequest& request) {
  ASSIGN_OR_RETURN(const Snapshot snapshot,
                   context.core.scopes.CreateSnapshot(request.scope(), request.tag()));
  return ToProto(snapshot);
}

absl::StatusOr<v1::ListSnapshotsResponse> Handle(const RequestContext& context,
                                                 const v1::ListSnapshotsRequest& request) {
  ASSIGN_OR_RETURN(const int size, PageSize(request.page_size()));
  ASSIGN_OR_RETURN(const int64_t after_id, NumberIn(request.page_token()));
  ASSIGN_OR_RETURN(const auto records,
                   context.core.queries.ListSnapshots(request.scope(), after_id, size + 1));
  v1::ListSnapshotsResponse response;
  for (int i = 0; i < size && i < std::ssize(records); ++i)
    *response.add_snapshots() = ToProto(records[i].snapshot);
  if (std::ssize(records) > size)
    response.set_next_page_token(std::to_string(records[size - 1].id));
  return response;
}

absl::StatusOr<v1::DeleteSnapshotResponse> Handle(const RequestContext& context,
                                                  const v1::DeleteSnapshotRequest& request) {
  RETURN_IF_ERROR(context.core.scopes.DeleteSnapshot(request.scope(), request.tag()));
  return v1::DeleteSnapshotResponse();
}

absl::StatusOr<v1::RestoreResponse> Handle(const RequestContext& context,
                                           const v1::RestoreRequest& request) {
  Pace pace = context.NewPace();
  ASSIGN_OR_RETURN(const int64_t count,
                   context.core.scopes.Restore(request.scope(), request.tag(), pace));
  v1::RestoreResponse response;
  response.set_tensor_count(count);
  return response;
}

absl::StatusOr<v1::CompareResponse> Handle(const RequestContext& context,
                                           const v1::CompareRequest& request) {
  RETURN_IF_ERROR(ValidateTag(request.tag()));
  RETURN_IF_ERROR(context.core.queries.ListKeys(request.scope(), "", 0, request.tag())
                      .status());  // That it exists.
  const auto describe = [&](const std::string& name,
                            Pace& pace) -> absl::StatusOr<v1::CompareResponse::Comparison> {
    ASSIGN_OR_RETURN(const Comparison comparison,
                     context.core.queries.Compare(name, request.tag(), pace));
    v1::CompareResponse::Comparison proto;
    proto.set_name(comparison.name);
    if (comparison.drift) proto.set_drift(*comparison.drift);
    proto.set_from_moments(comparison.from_moments);
    return proto;
  };
  v1::CompareResponse response;
  ASSIGN_OR_RETURN(*response.mutable_next_page_token(),
                   FillPage(context, request, "", *response.mutable_comparisons(), describe));
  return response;
}

absl::StatusOr<v1::ListIncidentsResponse> Handle(const RequestContext& context,
                                                 const v1::ListIncidentsRequest& request) {
  ASSIGN_OR_RETURN(const int size, PageSize(request.page_size()));
  ASSIGN_OR_RETURN(int64_t next, NumberIn(request.page_token()));
  Pace pace = context.NewPace();
  ASSIGN_OR_RETURN(const std::vector<Diagnosis> all,
                   context.core.queries.Incidents(request.scope(), *context.rights, pace));
  v1::ListIncidentsResponse response;
  size_t bytes = 0;
  while (next < std::ssize(all) && response.incidents_size() < size && bytes < kMaxMessageBytes / 2)
    bytes += (*response.add_incidents() = ToProto(all[next++].incident)).ByteSizeLong();
  if (next < std::ssize(all)) response.set_next_page_token(std::to_string(next));
  return response;
}

absl::StatusOr<std::deque<v1::ExportResponse>> Handle(const RequestContext& context,
                                                      const v1::ExportRequest& request) {
  ExportPlan plan = {.scope = request.scope(),
                     .snapshot = request.snapshot(),
                     .rename = {request.rename().begin(), request.rename().end()},
                     .skip_missing = request.missing() == v1::ExportRequest::MISSING_SKIP,
                     .tensorrt_version = request.tensorrt_version()};
  ASSIGN_OR_RETURN(plan.levels, OptionalEnumOf<Levels>("levels", request.levels()));
  ASSIGN_OR_RETURN(plan.format, EnumOf<ExportFormat>("format", request.format(), std::nullopt));
  ASSIGN_OR_RETURN(plan.recipe, RecipeIn(request));
  Pace pace = context.NewPace();
  ASSIGN_OR_RETURN(const ExportedFile file,
                   Export(context.core.queries, plan, context.held_memory, pace));
  std::deque<v1::ExportResponse> replies;
  for (size_t i = 0; i < file.data.size(); i += kChunkBytes)
    replies.emplace_back().set_data(file.data.substr(i, kChunkBytes));
  replies.emplace_back().mutable_warnings()->Add(file.warnings.begin(), file.warnings.end());
  for (const std::string& name : file.skipped_names) {
    if (replies.back().skipped_names_size() == kMaxPageSize) replies.emplace_back();
    replies.back().add_skipped_names(name);
  }
  return replies;
}

}  // namespace calibrant
