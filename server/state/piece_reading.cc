#include "server/state/piece_reading.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "calibrant/store/piece.pb.h"
#include "common/chunks.h"
#include "common/protos.h"
#include "kernels/summary/encoding.h"
#include "server/state/field_coding.h"
#include "server/state/monitor_coding.h"

namespace calibrant {
namespace {

absl::Status DamagedHead() { return DataLoss("its stored settings or steps are damaged"); }

absl::Status ParseHead(const Piece& piece, store::PieceHead& head) {
  const std::optional<std::string_view> bytes = WithoutChecksum(piece.head);
  const bool is_sound =
      bytes && head.ParseFromArray(bytes->data(), static_cast<int>(bytes->size()));
  return is_sound ? absl::OkStatus() : DamagedHead();
}

bool IsCount(int64_t count) { return count >= 0 && count <= kMaxWindowValues; }

// `room` is how many values it may have, and is lowered by those that it has.
absl::StatusOr<Counts> CountsOf(const store::Counts& proto, int64_t& room) {
  const Counts counts = {proto.count(), proto.nan_count(), proto.inf_count(),
                         proto.excluded_count()};
  for (const int64_t each :
       {counts.count, counts.nan_count, counts.inf_count, counts.excluded_count}) {
    if (each < 0 || each > room) return DamagedHead();
    room -= each;
  }
  return counts;
}

absl::StatusOr<Outline> OutlineOf(const store::Outline& proto) {
  absl::StatusOr<Settings> settings = FromProto(proto.settings());
  if (!settings.ok() || proto.name().empty() || proto.channel_count() < 0 ||
      proto.channel_count() > kMaxChannels || !IsStep(proto.last_step()) ||
      !IsCount(proto.late_count()) || proto.create_time() < 0 ||
      !(proto.tail_scale() > 0 && proto.tail_scale() <= 1) ||
      std::cmp_greater(proto.steps_size(), settings->window.OpenSteps())) {
    return DamagedHead();
  }
  int64_t room = kMaxWindowValues;
  Outline::StepCounts steps;
  ASSIGN_OR_RETURN(steps.tail, CountsOf(proto.tail().counts(), room));
  for (const store::Step& step : proto.steps()) {
    if (!IsStep(step.step()) || step.step() != settings->window.SlotOf(step.step()))
      return DamagedHead();
    ASSIGN_OR_RETURN(steps.open[step.step()], CountsOf(step.counts(), room));
  }
  return Outline(
      {proto.name(), *std::move(settings), proto.channel_count(),
       proto.has_last_step() ? std::optional(proto.last_step()) : std::nullopt, proto.late_count()},
      TimeOfNanoseconds(proto.create_time()), std::move(steps),
      static_cast<int64_t>(proto.kept_token()));
}

absl::StatusOr<Edit> EditOf(const store::Edit& proto) {
  const auto recipe = RecipeIn(proto);
  const auto description = proto.has_description() ? FromProto(proto.description()) : Description();
  if (!recipe.ok() || !description.ok() || !IsStep(proto.step()) || proto.time() < 0 ||
      proto.channel_count() < 0 || proto.channel_count() > kMaxChannels) {
    return DamagedHead();
  }
  int64_t room = kMaxWindowValues;
  ASSIGN_OR_RETURN(const Counts counts, CountsOf(proto.counts(), room));
  if (counts.total() > 0 && proto.channel_count() == 0) return DamagedHead();
  return Edit{.recipe = *recipe,
              .description = *description,
              .step = proto.has_step() ? std::optional(proto.step()) : std::nullopt,
              .arrival = {.time = TimeOfNanoseconds(proto.time())},
              .total = {counts, proto.min(), proto.max(), proto.mean(), proto.m2()},
              .channel_count = proto.channel_count(),
              .profile = ProfileOf(proto.profile()),
              .kept_token = static_cast<int64_t>(proto.kept_token())};
}

std::vector<std::shared_ptr<const Labels>> SourcesOf(const store::PieceHead& head) {
  std::vector<std::shared_ptr<const Labels>> sources;
  for (const store::Source& source : head.sources())
    sources.push_back(std::make_shared<Labels>(LabelsOf(source)));
  return sources;
}

// Applies pieces in order. It makes the outline, and whatever it is given the blocks for.
class Replay {
 public:
  struct Blocks {
    const BlockSource* of_contents = nullptr;
    int64_t max_bytes = 0;  // Of the contents.
    const BlockLookup* of_monitor = nullptr;
  };

  explicit Replay(Blocks blocks) : blocks_(blocks) {}

  absl::Status Run(std::span<Piece> pieces) {
    for (Piece& piece : pieces) {
      RETURN_IF_ERROR(ParseHead(piece, head_));
      RETURN_IF_ERROR(NoteLayout(piece));
      // When two replicas create a tensor, both deltas have an outline, and the first holds.
      if (!outline) RETURN_IF_ERROR(Begin(piece));
      RETURN_IF_ERROR(ApplyEdits());
    }
    return outline ? absl::OkStatus() : DamagedHead();
  }

  std::optional<Outline> outline;
  std::optional<Contents> contents;
  std::optional<Monitor> monitor;

 private:
  absl::Status NoteLayout(Piece& piece) const {
    piece.tiles.assign(head_.tiles().begin(), head_.tiles().end());
    piece.monitor_block_count = head_.monitor_block_count();
    const bool fits =
        piece.monitor_block_count >= 0 && piece.monitor_block_count <= piece.first_tile_block();
    return fits ? absl::OkStatus() : DamagedHead();
  }

  absl::Status Begin(const Piece& piece) {
    ASSIGN_OR_RETURN(outline, OutlineOf(head_.outline()));
    if (blocks_.of_monitor != nullptr) RETURN_IF_ERROR(ReadMonitor(piece));
    if (blocks_.of_contents == nullptr) return absl::OkStatus();
    contents.emplace(*outline);
    return piece.kind == PieceKind::kBase ? ReadBase(head_.outline()) : absl::OkStatus();
  }

  absl::Status ReadMonitor(const Piece& piece) {
    std::string bytes;
    for (int64_t part = piece.summary_block_count(); part < piece.first_tile_block(); ++part) {
      ASSIGN_OR_RETURN(const std::string block, (*blocks_.of_monitor)(piece.token, part));
      bytes += block;
    }
    ASSIGN_OR_RETURN(monitor, piece.monitor_block_count > 0 ? DecodeMonitor(bytes) : Monitor());
    return absl::OkStatus();
  }

  absl::Status ReadBase(const store::Outline& base) {
    v1::Trace trace;
    for (int64_t i = 0; i < base.trace_block_count(); ++i) {
      ASSIGN_OR_RETURN(const std::string block, (*blocks_.of_contents)());
      if (!trace.MergeFromString(block)) return DataLoss("its stored trace is damaged");
    }
    int64_t room = blocks_.max_bytes;
    Window::Tail tail = {.histogram_scale = base.tail_scale()};
    ASSIGN_OR_RETURN(tail.digest,
                     Join(DecodeDigest, base.tail().block_count(), base.channel_count(), room));
    Window::Steps steps;
    for (const store::Step& step : base.steps()) {
      if (step.block_count() <= 0) continue;
      ASSIGN_OR_RETURN(steps[step.step()],
                       Join(DecodeSummary, step.block_count(), base.channel_count(), room));
    }
    contents.emplace(Window(outline->record().settings.window, std::move(steps), std::move(tail)),
                     Tracer(FromProto(trace)));
    return absl::OkStatus();
  }

  absl::Status ApplyEdits() {
    const bool needs_sources = contents || monitor;
    const auto sources = needs_sources ? SourcesOf(head_) : decltype(SourcesOf(head_))();
    for (const store::Edit& proto : head_.edits()) {
      ASSIGN_OR_RETURN(Edit edit, EditOf(proto));
      const std::optional<int64_t> step = outline->Apply(edit).step;
      if (!needs_sources) continue;
      if (proto.source() < 0 || proto.source() >= std::ssize(sources)) return DamagedHead();
      edit.arrival.labels = sources[proto.source()];
      if (monitor)
        Tell(edit, step ? step : edit.step);  // Also one that is too late for the window.
      if (!contents) continue;
      int64_t room = blocks_.max_bytes;
      ASSIGN_OR_RETURN(edit.summary,
                       Join(DecodeSummary, proto.block_count(), edit.channel_count, room));
      contents->Apply(edit, edit.summary, step);
      if (contents->Bytes() > blocks_.max_bytes) return TooLarge();
    }
    return absl::OkStatus();
  }

  void Tell(const Edit& edit, std::optional<int64_t> step) {
    if (!step || !edit.HasValues()) return;
    monitor->Add({*edit.arrival.labels, edit.arrival.time, *step, edit.step.has_value(), edit.total,
                  edit.profile},
                 outline->record().settings.description);
  }

  // Decodes so many blocks as one Summary or Digest, and takes its size from `room`.
  template <typename T>
  absl::StatusOr<T> Join(absl::StatusOr<T> (*decode)(std::string_view, int64_t),
                         int64_t block_count, int64_t channel_count, int64_t& room) {
    T whole;
    for (int64_t i = 0; i < block_count; ++i) {
      ASSIGN_OR_RETURN(const std::string block, (*blocks_.of_contents)());
      absl::StatusOr<T> part = decode(block, room);
      if (absl::IsResourceExhausted(part.status())) return TooLarge();
      RETURN_IF_ERROR(part.status());
      room -= BytesOf(*part);
      if (i == 0) {
        whole = *std::move(part);
        continue;
      }
      std::ranges::move(part->channels, std::back_inserter(whole.channels));
      std::ranges::move(part->histograms, std::back_inserter(whole.histograms));
    }
    const HistogramMode mode = outline->record().settings.histogram;
    const bool has_form = channel_count > 0 && std::ssize(whole.channels) == channel_count &&
                          std::ssize(whole.histograms) == HistogramCount(mode, channel_count);
    if (block_count <= 0 || has_form) return whole;
    return DataLoss("its stored summaries do not match its settings");
  }

  absl::Status TooLarge() const {
    return ResourceExhausted(
        "its statistics take over the {} MiB that a read may hold; raise --max-memory-bytes",
        blocks_.max_bytes >> 20);
  }

  const Blocks blocks_;
  store::PieceHead head_;
};

}  // namespace

absl::StatusOr<Outline> DecodeOutline(std::span<Piece> pieces) {
  Replay replay({});
  RETURN_IF_ERROR(replay.Run(pieces));
  return *std::move(replay.outline);
}

absl::StatusOr<std::pair<Outline, Monitor>> DecodeOutlineAndMonitor(std::span<Piece> pieces,
                                                                    const BlockLookup& lookup) {
  Replay replay({.of_monitor = &lookup});
  RETURN_IF_ERROR(replay.Run(pieces));
  return std::pair(*std::move(replay.outline), *std::move(replay.monitor));
}

absl::StatusOr<Contents> DecodeContents(std::span<Piece> pieces, const BlockSource& next_block,
                                        int64_t max_bytes) {
  Replay replay({&next_block, max_bytes});
  RETURN_IF_ERROR(replay.Run(pieces));
  return *std::move(replay.contents);
}

absl::StatusOr<Tensor> DecodeKept(const Piece& piece, const BlockSource& next_block) {
  absl::Status damaged = DataLoss("its kept batch is damaged");
  v1::Tensor head;
  if (!head.ParseFromString(piece.head)) return damaged;
  const absl::StatusOr<ChunkCounter> form = ChunkCounter::Begin(head);
  if (!form.ok()) return damaged;
  Tensor batch = {form->dtype(), form->shape()};
  if (piece.block_count > 0) batch.data.reserve(std::min(form->total_bytes(), kMaxKeptBytes));
  for (int64_t i = 0; i < piece.block_count; ++i) {
    ASSIGN_OR_RETURN(const std::string block, next_block());
    const auto bytes = std::as_bytes(std::span(block));
    batch.data.insert(batch.data.end(), bytes.begin(), bytes.end());
  }
  if (!batch.data.empty() && std::ssize(batch.data) != form->total_bytes()) return damaged;
  return batch;
}

}  // namespace calibrant
