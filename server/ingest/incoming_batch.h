// One batch, from its first message to its last chunk.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "calibrant/v1/stream.pb.h"
#include "common/chunks.h"
#include "server/ingest/answer.h"
#include "server/ingest/held_tensor.h"
#include "server/ingest/request_context.h"
#include "server/ingest/sent_summary.h"

namespace calibrant {

// Summarizes each chunk as it arrives. It holds on to the values only if they are to be quantized,
// measured for trials, or kept for keep_last. A batch may instead bring a summary that the client
// made. After the first fault, the remaining chunks are accepted and ignored.
class IncomingBatch {
 public:
  // The batch's range will reflect all that any server had committed by `sees_writes_before`.
  IncomingBatch(const RequestContext& context, v1::Batch batch,
                std::shared_ptr<const Labels> labels, Freshness sees_writes_before);

  // Call this only while the batch is not complete.
  void AddChunk(v1::Chunk chunk);

  bool complete() const { return !mask_open_ && !tensor_open_ && !summary_open_; }
  const std::string& name() const { return header_.name; }

  // Returns why the batch will be refused, or OK if no reason is known yet. The error names the
  // tensor.
  absl::Status fault() const;

  // Estimates from the header the most memory that the batch will take.
  int64_t BytesToHold() const;

  // Returns the part of BytesToHold that stays in use until the batch's commit.
  int64_t SummaryBytes() const;

  // Hands the complete batch to the editor, to be applied or refused.
  absl::StatusOr<Receipt> Submit(const StreamPosition& position, Pace& pace);

  // Quantizes the submitted batch by the range of `reading`, and appends the
  // messages that carry the answer.
  absl::Status Answer(int64_t sequence, Reading& reading, Pace& pace,
                      std::vector<v1::StreamResponse>& replies);

 private:
  absl::Status Begin(v1::Batch& batch);
  absl::Status BeginValuesOrSummary(v1::Batch& batch);
  absl::Status BeginSelection(v1::Batch& batch);
  absl::Status AddMask(const std::string& data);
  absl::Status AddValues(std::string data, bool more);
  absl::Status AddSummary(const std::string& data);
  absl::Status FinishSummary();
  Filter filter() const;
  absl::Status CheckSize() const;
  bool IsKept() const;
  bool HasTrials() const;

  RequestContext context_;
  BatchHeader header_;
  AnswerForm form_;
  bool mask_open_;    // Whether more of the mask is to come.
  bool tensor_open_;  // Whether more of the values are to come.
  bool summary_open_;
  absl::Status fault_;

  std::optional<SentSummary> sent_summary_;  // A sound batch has this or `values_`.
  std::optional<ChunkCounter> values_;
  std::optional<ChunkCounter> mask_;
  Selection::Options selection_options_;  // Until the mask is whole.
  std::optional<Selection> selection_;
  std::string first_values_;  // Held until the mask is whole.
  AdmittedBatch admitted_;
  std::unique_ptr<BatchPass> pass_;  // Over its values.
  Summary summary_;                  // Once the batch is complete.
  HeldTensor held_;
};

}  // namespace calibrant
