#include "server/ingest/incoming_batch.h"

#include <algorithm>
#include <utility>

#include "common/name.h"
#include "common/protos.h"
#include "kernels/base/status.h"
#include "kernels/ops/ops.h"
#include "kernels/quantize/trials.h"
#include "server/queries/describe.h"

namespace calibrant {
namespace {

absl::Status ReadHeader(const v1::Batch& batch, BatchHeader& header) {
  if (batch.has_step()) header.step = batch.step();
  if (batch.has_axis()) header.axis = batch.axis();
  if (batch.has_settings()) {
    ASSIGN_OR_RETURN(header.settings, FromProto(batch.settings()));
    header.description = header.settings->description;
  }
  if (batch.has_description()) {
    ASSIGN_OR_RETURN(const Description description, FromProto(batch.description()));
    header.description.Update(description);
  }
  const v1::QuantizeOptions& quantize = batch.quantize();
  header.quantize = batch.has_quantize();
  header.codes = quantize.codes();
  header.snapshot = quantize.snapshot();
  header.observe = quantize.has_update() ? quantize.update() : header.snapshot.empty();
  if (header.observe && !header.snapshot.empty())
    return InvalidArgument(
        "a snapshot cannot be updated; to quantize by its range, turn update off");
  ASSIGN_OR_RETURN(header.recipe, RecipeIn(quantize));
  return absl::OkStatus();
}

}  // namespace

IncomingBatch::IncomingBatch(const RequestContext& context, v1::Batch batch,
                             std::shared_ptr<const Labels> labels, Freshness sees_writes_before)
    : context_(context),
      header_{.name = batch.name(),
              .labels = std::move(labels),
              .chunked =
                  batch.mask().more() || batch.tensor().more() || batch.summary().encoded().more(),
              .sees_writes_before = sees_writes_before},
      form_{batch.tensor().values_size() > 0, batch.quantize().outliers(),
            batch.quantize().codes()},
      mask_open_(batch.mask().more()),
      tensor_open_(batch.tensor().more()),
      summary_open_(batch.summary().encoded().more()) {
  fault_ = Begin(batch);
}

void IncomingBatch::AddChunk(v1::Chunk chunk) {
  const bool of_mask = mask_open_;
  (of_mask ? mask_open_ : tensor_open_ ? tensor_open_ : summary_open_) = chunk.more();
  if (!fault_.ok()) return;
  fault_ = sent_summary_ ? AddSummary(chunk.data())
           : of_mask     ? AddMask(chunk.data())
                         : AddValues(std::move(*chunk.mutable_data()), chunk.more());
}

absl::Status IncomingBatch::Begin(v1::Batch& batch) {
  RETURN_IF_ERROR(ValidateName(header_.name));
  RETURN_IF_ERROR(ReadHeader(batch, header_));
  RETURN_IF_ERROR(BeginValuesOrSummary(batch));
  RETURN_IF_ERROR(header_.observe ? context_.rights->CheckWrite(header_.name)
                                  : context_.rights->CheckRead(header_.name));
  RETURN_IF_ERROR(CheckSize());

  Pace pace;
  ASSIGN_OR_RETURN(admitted_, context_.core.editor.Admit(header_, pace));
  const BatchPlan& plan = admitted_.plan;
  header_.recipe = plan.recipe;  // Checked again at the end, whatever is declared meanwhile.
  if (sent_summary_) {
    RETURN_IF_ERROR(sent_summary_->CheckServes(header_, plan.settings));
    return AddSummary(batch.summary().encoded().data());
  }
  if (HasTrials()) {
    RETURN_IF_ERROR(
        CheckHoldable("measuring its trials", values_->total_bytes(), context_.max_tensor_bytes));
  }
  const bool quantizes_in_pass = header_.quantize && !form_.NeedsWhole(plan.recipe);
  pass_ = context_.backend.Begin(
      {values_->total_bytes(), plan.layout.channels,
       header_.observe ? std::optional(plan.settings.histogram) : std::nullopt, quantizes_in_pass});
  first_values_ = std::move(*batch.mutable_tensor()->mutable_data());
  return BeginSelection(batch);
}

absl::Status IncomingBatch::BeginValuesOrSummary(v1::Batch& batch) {
  if (!batch.has_summary()) {
    if (!batch.has_tensor()) return InvalidArgument("the batch has no tensor");
    ASSIGN_OR_RETURN(values_, ChunkCounter::Begin(*batch.mutable_tensor()));
    header_.dtype = values_->dtype();
    header_.shape = values_->shape();
    return absl::OkStatus();
  }
  if (header_.quantize) return InvalidArgument("quantizing it needs its values, not a summary");
  if (batch.has_tensor() || batch.has_mask() || batch.mask_axes_size() > 0 ||
      batch.lengths_size() > 0 || batch.last_valid()) {
    return InvalidArgument("a batch with a summary can have no tensor, mask or lengths");
  }
  ASSIGN_OR_RETURN(sent_summary_,
                   SentSummary::Begin(*batch.mutable_summary(), context_.max_tensor_bytes));
  header_.shape = sent_summary_->shape();
  return absl::OkStatus();
}

absl::Status IncomingBatch::AddSummary(const std::string& data) {
  RETURN_IF_ERROR(sent_summary_->Add(data, summary_open_));
  if (summary_open_) return absl::OkStatus();
  ASSIGN_OR_RETURN(summary_, sent_summary_->Finish(header_, admitted_.plan));
  return absl::OkStatus();
}

absl::Status IncomingBatch::BeginSelection(v1::Batch& batch) {
  selection_options_ = {.mask_axes = {batch.mask_axes().begin(), batch.mask_axes().end()},
                        .lengths = {batch.lengths().begin(), batch.lengths().end()},
                        .last_valid = batch.last_valid()};
  if (batch.has_mask()) {
    ASSIGN_OR_RETURN(mask_, Annotate(ChunkCounter::Begin(*batch.mutable_mask()), "mask"));
    RETURN_IF_ERROR(
        CheckHoldable("its mask", ElementCount(mask_->shape()), context_.max_tensor_bytes));
    selection_options_.mask = {.shape = mask_->shape()};
  }
  return AddMask(batch.mask().data());
}

absl::Status IncomingBatch::AddMask(const std::string& data) {
  Selection::Options& options = selection_options_;
  if (mask_) {
    RETURN_IF_ERROR(Annotate(mask_->Add(data, mask_open_).status(), "mask"));
    AppendNonZero(mask_->dtype(), std::as_bytes(std::span(data)), options.mask->keep);
  }
  if (mask_open_) return absl::OkStatus();
  if (!options.KeepsAll()) {
    ASSIGN_OR_RETURN(selection_, Selection::Create(header_.shape, std::move(options)));
  }
  return AddValues(std::move(first_values_), tensor_open_);
}

absl::Status IncomingBatch::AddValues(std::string data, bool more) {
  ASSIGN_OR_RETURN(const int64_t offset, values_->Add(data, more));
  if (header_.observe && !data.empty()) {
    const int64_t size = SizeOf(header_.dtype);
    RETURN_IF_ERROR(AsDeviceFault(pass_->Summarize(
        {header_.dtype, data.data(), std::ssize(data) / size, offset / size, admitted_.plan.layout},
        filter())));
  }
  if (header_.quantize || IsKept() || HasTrials()) held_.Append(std::move(data));
  return header_.observe && !more ? FinishSummary() : absl::OkStatus();
}

absl::Status IncomingBatch::FinishSummary() {
  absl::StatusOr<Summary> summary = pass_->TakeSummary();
  RETURN_IF_ERROR(AsDeviceFault(summary.status()));
  summary_ = *std::move(summary);
  if (!HasTrials()) return absl::OkStatus();
  const BatchPlan& plan = admitted_.plan;
  Pace pace = context_.NewPace();
  return AsDeviceFault(MeasureTrials(plan.settings.trials,
                                     {header_.dtype, held_.Joined().data(), header_.shape,
                                      plan.axis, filter(), [&] { return pace.Check(); }},
                                     summary_));
}

Filter IncomingBatch::filter() const {
  return {selection_ ? &*selection_ : nullptr,
          admitted_.plan.settings.valid_range.value_or(ValidRange())};
}

absl::Status IncomingBatch::CheckSize() const {
  const int64_t limit = context_.max_tensor_bytes;
  if (header_.quantize)
    RETURN_IF_ERROR(CheckHoldable("quantizing it", values_->total_bytes(), limit));
  if (!form_.outliers) return absl::OkStatus();
  // The batch has counted by the time that they are known, so all may be outliers.
  return Annotate(ops::CheckResultSize(ElementCount(header_.shape),
                                       OutlierBytes(header_.dtype, header_.shape), limit),
                  "if all its values were outliers");
}

int64_t IncomingBatch::BytesToHold() const {
  if (!fault_.ok()) return 0;
  const int64_t others = (mask_ ? ElementCount(mask_->shape()) : 0) + SummaryBytes();
  if (sent_summary_) return sent_summary_->encoded_bytes() + others;
  const int64_t bytes = values_->total_bytes();
  const int64_t for_answer =
      header_.quantize ? form_.WorkingBytes({admitted_.plan.recipe, header_.dtype, header_.shape})
                       : 0;
  const int64_t for_trials =
      HasTrials() ? bytes + TrialWorkingBytes(header_.dtype, header_.shape) : 0;
  return (header_.quantize || HasTrials() ? bytes : 0) + std::max(for_answer, for_trials) +
         (IsKept() ? 2 * bytes : 0) + others;
}

int64_t IncomingBatch::SummaryBytes() const {
  if (!fault_.ok() || !header_.observe) return 0;
  const BatchPlan& plan = admitted_.plan;
  const int64_t bytes = LikelySummaryBytes(plan.settings.histogram, plan.layout.channels,
                                           ElementCount(header_.shape));
  return bytes > kChunkBytes ? bytes : 0;  // A smaller one is within the queues' limits.
}

absl::Status IncomingBatch::fault() const {
  if (fault_.ok()) return fault_;
  return context_.WithSuggestions(Annotate(fault_, TensorLabel(name())), name());
}

bool IncomingBatch::IsKept() const {
  return admitted_.plan.settings.keep_last && values_->total_bytes() <= kMaxKeptBytes;
}

bool IncomingBatch::HasTrials() const {
  return values_ && header_.observe && !admitted_.plan.settings.trials.empty();
}

absl::StatusOr<Receipt> IncomingBatch::Submit(const StreamPosition& position, Pace& pace) {
  if (!fault_.ok()) return context_.core.editor.Refuse(position, fault());
  std::optional<SummarizedBatch> summarized;
  if (header_.observe) {
    summarized = {std::move(summary_)};
    if (admitted_.plan.settings.keep_last) {
      summarized->kept = std::make_shared<Tensor>(Tensor{
          header_.dtype, header_.shape, IsKept() ? held_.Joined() : std::vector<std::byte>()});
    }
  }
  return context_.core.editor.Apply(position, header_, admitted_, std::move(summarized), pace);
}

absl::Status IncomingBatch::Answer(int64_t sequence, Reading& reading, Pace& pace,
                                   std::vector<v1::StreamResponse>& replies) {
  const BatchPlan& plan = admitted_.plan;
  const bool empty = held_.pieces().empty();
  const int64_t channels = empty ? reading.record.channel_count : plan.layout.channels;
  ASSIGN_OR_RETURN(Stats stats, StatsOf(reading, plan.recipe, channels, pace));
  pace.GiveUpTurn();
  const Quantization quantization = QuantizationOf(header_, plan, stats);
  v1::Quantized head;
  head.set_sequence(sequence);
  *head.mutable_stats() = ToProto(stats);
  ASSIGN_OR_RETURN(auto messages,
                   AnswerWith(context_, *pass_, quantization, form_, std::move(head), held_));
  std::ranges::move(messages, std::back_inserter(replies));
  return absl::OkStatus();
}

}  // namespace calibrant
