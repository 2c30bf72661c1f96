#include "server/state/piece_writing.h"

#include <algorithm>
#include <utility>

#include "calibrant/store/piece.pb.h"
#include "common/chunks.h"
#include "common/protos.h"
#include "server/state/field_coding.h"
#include "server/state/monitor_coding.h"

namespace calibrant {
namespace {

using Edits = std::span<const std::shared_ptr<const Edit>>;

void PutCounts(const Counts& counts, store::Counts& proto) {
  proto.set_count(counts.count);
  proto.set_nan_count(counts.nan_count);
  proto.set_inf_count(counts.inf_count);
  proto.set_excluded_count(counts.excluded_count);
}

void PutOutline(const Outline& outline, const BaseLayout& layout, store::Outline& proto) {
  const TensorRecord& record = outline.record();
  proto.set_name(record.name);
  *proto.mutable_settings() = ToProto(record.settings);
  proto.set_channel_count(record.channel_count);
  if (record.last_step) proto.set_last_step(*record.last_step);
  proto.set_late_count(record.late_count);
  proto.set_create_time(Nanoseconds(outline.create_time()));
  proto.set_kept_token(outline.kept_token());
  proto.set_trace_block_count(layout.trace_blocks);
  PutCounts(outline.steps().tail, *proto.mutable_tail()->mutable_counts());
  proto.mutable_tail()->set_block_count(layout.tail_blocks);
  proto.set_tail_scale(layout.tail_scale);
  for (const auto& [number, counts] : outline.steps().open) {
    store::Step& step = *proto.add_steps();
    step.set_step(number);
    PutCounts(counts, *step.mutable_counts());
    if (layout.step_blocks.contains(number)) step.set_block_count(layout.step_blocks.at(number));
  }
}

// What `before`, the edit before it, has already said of the tensor is left out.
void PutEdit(const Edit& edit, const Edit* before, store::Edit& proto) {
  if (edit.recipe && (before == nullptr || edit.recipe != before->recipe))
    *proto.mutable_recipe() = ToProto(*edit.recipe);
  if (edit.description != (before == nullptr ? Description() : before->description))
    *proto.mutable_description() = ToProto(edit.description);
  if (!edit.HasValues()) return;
  if (edit.step) proto.set_step(*edit.step);
  proto.set_time(Nanoseconds(edit.arrival.time));
  PutCounts(edit.total, *proto.mutable_counts());
  proto.set_min(edit.total.min);
  proto.set_max(edit.total.max);
  proto.set_mean(edit.total.mean);
  proto.set_m2(edit.total.m2);
  proto.set_channel_count(edit.channel_count);
  if (edit.profile) PutProfile(*edit.profile, *proto.mutable_profile());
}

// Adds the blocks of the first edit's summary, merged with those of the edits that continue it.
void AddSummary(Edits edits, NewPiece& delta) {
  std::optional<Summary> merged;
  for (size_t i = 1; i < edits.size() && edits[i]->continues; ++i) {
    if (edits[i]->summary.channels.empty()) continue;  // The first holds it already.
    if (!merged) (merged = edits[0]->summary.EmptyLike())->Merge(edits[0]->summary);
    merged->Merge(edits[i]->summary);
  }
  EncodeBlocks(merged ? *merged : edits[0]->summary, [&](std::string block) {
    delta.AddBlock(std::move(block));
    return absl::OkStatus();
  }).IgnoreError();
}

// Which batch is the newest depends on the steps that other replicas commit first, so this leaves
// out only those that a later one is sure to replace.
std::vector<const Edit*> KeptCandidates(Edits edits) {
  std::vector<const Edit*> candidates;
  std::optional<int64_t> step_to_reach;  // A batch that reaches it replaces the last candidate.
  for (const auto& edit : edits) {
    if (!edit->HasValues()) continue;
    if (!edit->kept) {  // A merge, which may move the last step on.
      step_to_reach.reset();
      continue;
    }
    if (edit->step && edit->step < step_to_reach) continue;
    if (edit->step && step_to_reach) candidates.pop_back();
    if (!edit->step) candidates.clear();
    candidates.push_back(edit.get());
    step_to_reach = edit->step;
  }
  return candidates;
}

NewPiece EncodeKept(const Edit& edit) {
  const Tensor& batch = *edit.kept;
  NewPiece kept = {{PieceKind::kKept, edit.kept_token}};
  kept.SetHead(TensorHead(batch.dtype, batch.shape).SerializeAsString());
  const std::string_view data(reinterpret_cast<const char*>(batch.data.data()), batch.data.size());
  for (size_t i = 0; i < data.size(); i += kSummaryBlockBytes)
    kept.AddBlock(std::string(data.substr(i, kSummaryBlockBytes)));
  return kept;
}

}  // namespace

std::vector<NewPiece> EncodeDelta(const std::optional<Outline>& birth, Edits edits) {
  google::protobuf::Arena arena;
  auto& head = *google::protobuf::Arena::Create<store::PieceHead>(&arena);
  if (birth) PutOutline(*birth, {}, *head.mutable_outline());
  const std::vector<const Edit*> kept = KeptCandidates(edits);
  NewPiece delta = {{PieceKind::kDelta, NewToken()}};
  std::map<const Labels*, int> sources;
  for (size_t i = 0; i < edits.size(); ++i) {
    const Edit& edit = *edits[i];
    store::Edit& proto = *head.add_edits();
    PutEdit(edit, i > 0 ? edits[i - 1].get() : nullptr, proto);
    if (std::ranges::count(kept, &edit) > 0) proto.set_kept_token(edit.kept_token);

    const Labels* labels = edit.arrival.labels.get();
    const auto [source, is_new] = sources.try_emplace(labels, head.sources_size());
    proto.set_source(source->second);
    if (is_new) PutLabels(labels != nullptr ? *labels : Labels(), *head.add_sources());

    const int64_t blocks_before = delta.piece.block_count;
    if (!edit.continues) AddSummary(edits.subspan(i), delta);
    proto.set_block_count(delta.piece.block_count - blocks_before);
  }
  for (const auto& edit : edits) {
    for (const EncodedTile& tile : edit->tiles) {
      head.add_tiles(tile.number);
      delta.AddBlock(tile.block);
    }
  }
  delta.SetHead(WithChecksum(head.SerializeAsString()));

  std::vector<NewPiece> pieces;
  pieces.push_back(std::move(delta));
  for (const Edit* edit : kept) pieces.push_back(EncodeKept(*edit));
  return pieces;
}

absl::StatusOr<BaseLayout> EncodeBaseBlocks(const Contents& contents, const Monitor& monitor,
                                            const BlockSink& sink) {
  const auto counting = [&](int64_t& count) {
    return [&](std::string block) {
      ++count;
      return sink(std::move(block));
    };
  };
  const Window& window = contents.window();
  BaseLayout layout = {.tail_scale = window.tail().histogram_scale};
  RETURN_IF_ERROR(
      counting(layout.trace_blocks)(ToProto(contents.tracer().Read()).SerializeAsString()));
  RETURN_IF_ERROR(EncodeBlocks(window.tail().digest, counting(layout.tail_blocks)));
  for (const auto& [step, summary] : window.steps())
    RETURN_IF_ERROR(EncodeBlocks(summary, counting(layout.step_blocks[step])));
  const std::string encoded = EncodeMonitor(monitor);
  for (size_t i = 0; i < encoded.size(); i += kSummaryBlockBytes)
    RETURN_IF_ERROR(counting(layout.monitor_blocks)(encoded.substr(i, kSummaryBlockBytes)));
  return layout;
}

std::string EncodeBaseHead(const Outline& outline, const BaseLayout& layout) {
  store::PieceHead head;
  PutOutline(outline, layout, *head.mutable_outline());
  head.set_monitor_block_count(layout.monitor_blocks);
  head.mutable_tiles()->Add(layout.tiles.begin(), layout.tiles.end());
  return WithChecksum(head.SerializeAsString());
}

}  // namespace calibrant
