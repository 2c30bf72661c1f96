#include "server/ingest/incoming_merge.h"

#include <algorithm>
#include <set>
#include <utility>

#include "common/chunks.h"
#include "common/name.h"
#include "common/protos.h"
#include "kernels/base/status.h"
#include "server/ingest/sent_summary.h"
#include "server/tensors/batch.h"

namespace calibrant {
namespace {

constexpr size_t kMaxRequestIdBytes = 128;

// What a summary or a tile takes beside its bytes.
constexpr int64_t kSummaryOverheadBytes = 256;

absl::StatusOr<MergePart> PartOf(const std::string& name, const v1::NamedSummary& named,
                                 int64_t max_bytes) {
  MergePart part = {name};
  RETURN_IF_ERROR(ValidateName(name));
  if (named.more()) return InvalidArgument("the merge went on or ended before its last chunk");
  ASSIGN_OR_RETURN(part.settings, FromProto(named.settings()));
  absl::StatusOr<Summary> summary = DecodeClientSummary(named.data(), max_bytes);
  if (absl::IsResourceExhausted(summary.status()))
    return ResourceExhausted(
        "with this summary the merge would hold more than --max-tensor-bytes; merge fewer tensors "
        "at a time, or raise that limit");
  ASSIGN_OR_RETURN(part.summary, std::move(summary));
  return part;
}

}  // namespace

absl::Status IncomingMerge::Add(v1::MergeRequest request) {
  for (v1::Tile& tile : *request.mutable_tiles()) {
    tile.DiscardUnknownFields();
    tile.clear_lost_exactness();
  }
  bytes_ += static_cast<int64_t>(request.ByteSizeLong()) +
            (request.summaries_size() + request.tiles_size()) * kSummaryOverheadBytes;
  RETURN_IF_ERROR(CheckHoldable("the merge", bytes_, max_bytes_));
  RETURN_IF_ERROR(Hold(bytes_));
  if (request.has_chunk()) {
    if (!unfinished()) return InvalidArgument("a chunk came, but no summary had `more` set");
    summaries_.back().mutable_data()->append(request.chunk().data());
    summaries_.back().set_more(request.chunk().more());
  }
  std::ranges::move(*request.mutable_summaries(), std::back_inserter(summaries_));
  request.clear_summaries();
  tiles_.resize(summaries_.size());
  for (v1::Tile& tile : *request.mutable_tiles()) {
    if (tiles_.empty())
      return InvalidArgument("a tile came before any summary had named its tensor");
    ++tile_count_;
    tile_bytes_ += static_cast<int64_t>(tile.ByteSizeLong());
    tiles_.back().push_back(std::move(tile));
  }
  request.clear_tiles();
  if (!std::exchange(started_, true)) head_ = std::move(request);
  return absl::OkStatus();
}

absl::StatusOr<MergePlan> IncomingMerge::Finish() && {
  if (head_.summary_count() != 0 && head_.summary_count() != std::ssize(summaries_)) {
    return InvalidArgument("the merge announced {} summaries, and {} came", head_.summary_count(),
                           summaries_.size());
  }
  if (head_.tile_count() != tile_count_) {
    return InvalidArgument("the merge announced {} tiles, and {} came", head_.tile_count(),
                           tile_count_);
  }
  MergePlan plan = {{.key = head_.key(), .request_id = head_.request_id()}};
  ASSIGN_OR_RETURN(plan.mark.prefix, PrefixOf(head_.scope()));
  if (!head_.key().empty()) RETURN_IF_ERROR(Annotate(ValidateTag(head_.key()), "the merge's key"));
  if (head_.request_id().size() > kMaxRequestIdBytes)
    return InvalidArgument("a request_id may have {} bytes at most", kMaxRequestIdBytes);
  plan.labels = std::make_shared<Labels>(head_.labels().begin(), head_.labels().end());
  RETURN_IF_ERROR(ValidateLabels(*plan.labels));
  if (head_.has_step()) plan.step = head_.step();
  RETURN_IF_ERROR(CheckStep(plan.step));

  std::set<std::string> keys;
  int64_t room = max_bytes_ - tile_bytes_;
  for (v1::NamedSummary& named : summaries_) {
    const std::string name = plan.mark.prefix + named.name();
    const std::string label = TensorLabel(name);
    if (!keys.emplace(KeyOf(name)).second)
      return InvalidArgument("{}: the merge holds it twice", label);
    ASSIGN_OR_RETURN(plan.parts.emplace_back(),
                     Annotate(PartOf(name, std::exchange(named, {}), room), label));
    plan.parts.back().tiles = std::move(tiles_[plan.parts.size() - 1]);
    room -= BytesOf(plan.parts.back().summary);
    RETURN_IF_ERROR(Hold(max_bytes_ - room));
  }
  return plan;
}

absl::Status IncomingMerge::Hold(int64_t bytes) {
  bytes = std::min(bytes + tile_bytes_, max_bytes_);  // Their delta will copy the tiles.
  if (memory_ == nullptr || memory_->TryGrow(bytes)) return absl::OkStatus();
  return Unavailable("the server's --max-memory-bytes has no room for the merge just now");
}

}  // namespace calibrant
