#include "server/ingest/sent_summary.h"

#include <utility>

#include "common/accumulator.h"
#include "common/protos.h"
#include "kernels/summary/encoding.h"

namespace calibrant {
namespace {

// The axis from 0 that has the channels, or none.
std::optional<int> AxisOf(const BatchHeader& header, const Settings& settings) {
  if (!settings.axis) return std::nullopt;
  const int axis = header.axis.value_or(*settings.axis);
  return axis < 0 ? axis + static_cast<int>(header.shape.size()) : axis;
}

// Pools the channels, or the histograms, that `form` does not keep apart.
Summary Pooled(const Summary& summary, Summary form) {
  for (size_t i = 0; i < summary.channels.size(); ++i)
    form.channels[i % form.channels.size()].Merge(summary.channels[i]);
  for (size_t i = 0; i < summary.histograms.size() && !form.histograms.empty(); ++i)
    form.histograms[i % form.histograms.size()].Merge(summary.histograms[i]);
  form.trials = summary.trials;
  return form;
}

}  // namespace

absl::StatusOr<Summary> DecodeClientSummary(std::string_view bytes, int64_t max_bytes) {
  if (bytes.empty()) return Summary();
  absl::StatusOr<Summary> summary = DecodeSummary(bytes, max_bytes);
  // The damage is the client's, and says nothing of the store.
  if (absl::IsDataLoss(summary.status())) return InvalidArgument("{}", MessageOf(summary.status()));
  if (summary.ok() && !summary->IsConsistent())
    return InvalidArgument("the summary contradicts itself");
  return summary;
}

absl::StatusOr<SentSummary> SentSummary::Begin(v1::BatchSummary& sent, int64_t max_bytes) {
  Shape shape(sent.shape().begin(), sent.shape().end());
  RETURN_IF_ERROR(ValidateShape(shape));
  ASSIGN_OR_RETURN(Settings made_under, FromProto(sent.settings()));
  ASSIGN_OR_RETURN(ChunkCounter encoded,
                   Annotate(ChunkCounter::Begin(*sent.mutable_encoded()), "its summary"));
  RETURN_IF_ERROR(CheckHoldable("its summary", encoded.total_bytes(), max_bytes));
  return SentSummary(std::move(shape), std::move(made_under), std::move(encoded), max_bytes);
}

SentSummary::SentSummary(Shape shape, Settings made_under, ChunkCounter encoded, int64_t max_bytes)
    : shape_(std::move(shape)),
      made_under_(std::move(made_under)),
      encoded_(std::move(encoded)),
      max_bytes_(max_bytes) {}

absl::Status SentSummary::CheckServes(const BatchHeader& header, const Settings& settings) const {
  const bool has_channels =
      !settings.axis || AxisOf(header, settings) == AxisOf(header, made_under_);
  const bool has_histograms = settings.histogram == made_under_.histogram ||
                              settings.histogram == HistogramMode::kNone ||
                              made_under_.histogram == HistogramMode::kChannel;
  const bool has_trials = settings.trials.empty() || settings.HasSameTrials(made_under_);
  if (has_channels && has_histograms && has_trials && !settings.keep_last &&
      settings.valid_range == made_under_.valid_range) {
    return absl::OkStatus();
  }
  return Conflict("it has {}, but the client summarized the batch for {}; was it declared anew?",
                  settings.ToString(), made_under_.ToString());
}

absl::Status SentSummary::Add(const std::string& chunk, bool more) {
  RETURN_IF_ERROR(Annotate(encoded_.Add(chunk, more).status(), "its summary"));
  bytes_ += chunk;
  return absl::OkStatus();
}

absl::StatusOr<Summary> SentSummary::Finish(const BatchHeader& header,
                                            const BatchPlan& plan) const {
  absl::StatusOr<Summary> summary = DecodeClientSummary(bytes_, max_bytes_);
  if (absl::IsResourceExhausted(summary.status()))
    return ResourceExhausted(
        "its summary would hold more than --max-tensor-bytes; raise that limit, or track it with "
        "fewer histograms");
  RETURN_IF_ERROR(summary.status());
  Summary form = Summary::Empty(plan.layout.channels, plan.settings.histogram);
  if (!summary->HasValues()) return form;

  const Moments total = summary->Total();
  if (total.total() > ElementCount(shape_))
    return InvalidArgument("its summary has more values than shape {}", ToString(shape_));
  const ValidRange valid = made_under_.valid_range.value_or(ValidRange());
  if (total.count > 0 && !(valid.Holds(total.min) && valid.Holds(total.max)))
    return InvalidArgument("its summary counts values outside valid_range");
  ChannelLayout layout;
  if (made_under_.axis) {
    ASSIGN_OR_RETURN(layout, LayoutAlong(header.axis.value_or(*made_under_.axis), shape_));
  }
  RETURN_IF_ERROR(CheckSummary(*summary, made_under_, layout.channels));

  if (plan.settings.trials.empty()) summary->trials.clear();
  const bool fits = summary->channels.size() == form.channels.size() &&
                    summary->histograms.size() == form.histograms.size();
  return fits ? *std::move(summary) : Pooled(*summary, std::move(form));
}

}  // namespace calibrant
