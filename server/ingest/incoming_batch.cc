#include "server/ingest/incoming_batch.h"

#include <utility>

#include "common/name.h"
#include "common/protos.h"
#include "kernels/base/status.h"
#include "kernels/ranges/range.h"

namespace calibrant {
namespace {

absl::Status ReadOptions(const v1::Batch& batch, BatchHeader& header) {
  if (batch.has_step()) header.step = batch.step();
  if (batch.has_axis()) header.axis = batch.axis();
  if (batch.has_settings()) {
    ASSIGN_OR_RETURN(header.settings, FromProto(batch.settings()));
  }
  const v1::QuantizeOptions& quantize = batch.quantize();
  if (!quantize.snapshot().empty())
    return Unimplemented("snapshots are not available in this version");
  if (quantize.outliers()) return Unimplemented("outliers are not available in this version");
  header.quantize = batch.has_quantize();
  header.observe = !quantize.has_update() || quantize.update();
  ASSIGN_OR_RETURN(header.recipe, RecipeIn(quantize));
  return absl::OkStatus();
}

// The batch is not to blame, so it is not refused: its stream ends, and its
// writer keeps it to send again.
absl::Status AsDeviceFault(const absl::Status& status) {
  return status.ok() ? status : Unavailable("{}", MessageOf(status));
}

void AppendNonZero(DType dtype, const std::string& data, std::vector<uint8_t>& keep) {
  VisitType(dtype, [&]<typename T>(T) {
    for (const T x : std::span(reinterpret_cast<const T*>(data.data()), data.size() / sizeof(T))) {
      keep.push_back(Widen(x) != 0 ? 1 : 0);
    }
  });
}

}  // namespace

IncomingBatch::IncomingBatch(const IngestContext& context, v1::Batch batch)
    : context_(context),
      header_{.name = batch.name()},
      hand_typed_(batch.tensor().values_size() > 0),
      mask_open_(batch.mask().more()),
      tensor_open_(batch.tensor().more()) {
  fault_ = Begin(batch);
}

void IncomingBatch::AddChunk(v1::Chunk chunk) {
  const bool of_mask = mask_open_;
  (of_mask ? mask_open_ : tensor_open_) = chunk.more();
  if (!fault_.ok()) return;
  fault_ =
      of_mask ? AddMask(chunk.data()) : AddValues(std::move(*chunk.mutable_data()), chunk.more());
}

absl::Status IncomingBatch::Begin(v1::Batch& batch) {
  RETURN_IF_ERROR(ValidateName(header_.name));
  if (!batch.has_tensor()) return InvalidArgument("the batch has no tensor");
  ASSIGN_OR_RETURN(values_, ChunkCounter::Begin(*batch.mutable_tensor()));
  header_.dtype = values_->dtype();
  header_.shape = values_->shape();
  RETURN_IF_ERROR(ReadOptions(batch, header_));
  if (header_.quantize) RETURN_IF_ERROR(CheckHoldable("quantizing it", values_->total_bytes()));

  ASSIGN_OR_RETURN(admission_, context_.registry.Admit(header_));
  const BatchPlan& plan = admission_.plan;
  header_.recipe = plan.recipe;  // Checked again at the end, whatever is declared meanwhile.
  if (header_.observe) summary_ = Summary::Empty(plan.layout.channels, plan.settings.histogram);
  first_values_ = std::move(*batch.mutable_tensor()->mutable_data());
  return BeginSelection(batch);
}

absl::Status IncomingBatch::BeginSelection(v1::Batch& batch) {
  selection_options_ = {.mask_axes = {batch.mask_axes().begin(), batch.mask_axes().end()},
                        .lengths = {batch.lengths().begin(), batch.lengths().end()},
                        .last_valid = batch.last_valid()};
  if (batch.has_mask()) {
    ASSIGN_OR_RETURN(mask_, Annotate(ChunkCounter::Begin(*batch.mutable_mask()), "mask"));
    RETURN_IF_ERROR(CheckHoldable("its mask", ElementCount(mask_->shape())));
    selection_options_.mask = {.shape = mask_->shape()};
  }
  return AddMask(batch.mask().data());
}

absl::Status IncomingBatch::AddMask(const std::string& data) {
  Selection::Options& options = selection_options_;
  if (mask_) {
    RETURN_IF_ERROR(Annotate(mask_->Add(data, mask_open_).status(), "mask"));
    AppendNonZero(mask_->dtype(), data, options.mask->keep);
  }
  if (mask_open_) return absl::OkStatus();
  if (options.mask || !options.mask_axes.empty() || !options.lengths.empty() ||
      options.last_valid) {
    ASSIGN_OR_RETURN(selection_, Selection::Create(header_.shape, std::move(options)));
  }
  return AddValues(std::move(first_values_), tensor_open_);
}

absl::Status IncomingBatch::AddValues(std::string data, bool more) {
  ASSIGN_OR_RETURN(const int64_t offset, values_->Add(data, more));
  if (header_.observe && !data.empty()) {
    const BatchPlan& plan = admission_.plan;
    const int64_t size = SizeOf(header_.dtype);
    RETURN_IF_ERROR(AsDeviceFault(context_.backend.Summarize(
        {header_.dtype, data.data(), std::ssize(data) / size, offset / size, plan.layout},
        {selection_ ? &*selection_ : nullptr, plan.settings.valid_range.value_or(ValidRange())},
        summary_)));
  }
  if (header_.quantize || IsKept()) held_.Append(std::move(data));
  return absl::OkStatus();
}

absl::Status IncomingBatch::CheckHoldable(std::string_view what, int64_t bytes) const {
  if (bytes <= context_.max_tensor_bytes) return absl::OkStatus();
  return ResourceExhausted("{} would hold {} bytes, and the server's --max-tensor-bytes is {}",
                           what, bytes, context_.max_tensor_bytes);
}

bool IncomingBatch::IsKept() const {
  return admission_.plan.settings.keep_last && values_->total_bytes() <= kMaxKeptBytes;
}

absl::StatusOr<Registry::Receipt> IncomingBatch::Submit(const Position& position) {
  if (!fault_.ok()) return context_.registry.Refuse(position, header_.name, fault_);
  std::optional<Observation> observation;
  if (header_.observe) {
    observation = {std::move(summary_)};
    if (admission_.plan.settings.keep_last) observation->kept = {header_.dtype, header_.shape};
    if (IsKept()) observation->kept->data = held_.Joined();
  }
  return context_.registry.Apply(position, header_, admission_, std::move(observation));
}

absl::Status IncomingBatch::Answer(int64_t sequence, const Reading& reading,
                                   std::vector<v1::StreamResponse>& replies) {
  const BatchPlan& plan = admission_.plan;
  std::vector<std::string>& pieces = held_.pieces();
  const int64_t channel_count =
      pieces.empty() ? reading.record.channel_count : plan.layout.channels;
  const Stats stats = StatsOf(reading, plan.recipe, channel_count);
  if (!pieces.empty()) {
    const ChannelLayout layout = plan.recipe.IsPerChannel() ? plan.layout : ChannelLayout();
    RETURN_IF_ERROR(AsDeviceFault(held_.Quantize(context_.backend, header_.dtype, layout,
                                                 GridsOf(plan.recipe, *stats.range))));
  }

  v1::Quantized& answer = *replies.emplace_back().mutable_quantized();
  answer.set_sequence(sequence);
  *answer.mutable_stats() = ToProto(stats);
  v1::Tensor& values = *answer.mutable_values() = TensorHead(header_.dtype, header_.shape);
  if (pieces.size() == 1 && answer.ByteSizeLong() < kChunkBytes) {
    const auto* floats = reinterpret_cast<const float*>(pieces[0].data());
    if (hand_typed_) {
      values.mutable_values()->Add(floats, floats + ElementCount(header_.shape));
    } else {
      values.set_data(std::move(pieces[0]));
    }
    return absl::OkStatus();
  }
  values.set_more(!pieces.empty());
  for (std::string& piece : pieces) {
    v1::Chunk& chunk = *replies.emplace_back().mutable_chunk();
    chunk.set_more(&piece != &pieces.back());
    chunk.set_data(std::move(piece));
  }
  return absl::OkStatus();
}

}  // namespace calibrant
