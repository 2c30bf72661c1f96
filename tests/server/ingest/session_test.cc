#include "common/protos.h"
#include "tests/server/core_fixture.h"
#include "tests/support/faulty_backend.h"

namespace calibrant {
namespace {

using SessionTest = CoreTest;
using testing::ElementsAre;
using testing::IsEmpty;

struct BadBatch {
  const char* fields;
  absl::StatusCode code;
  const char* cause;
};

constexpr BadBatch kBadBatches[] = {
    {"", kInvalidArgument, "no tensor"},
    {"tensor { shape: [2, 2] data: '123456789012' }", kInvalidArgument,
     "[2,2] of float32 needs 16 bytes, got 12"},
    {"tensor { shape: [3] values: [1, 2] }", kInvalidArgument, "needs 3 values, got 2"},
    {"tensor { shape: [-1] }", kInvalidArgument, "negative"},
    {"tensor { shape: [1, 1, 1, 1, 1, 1, 1, 1, 1] values: 1 }", kInvalidArgument, "9 axes"},
    {"tensor { shape: [4294967296, 4294967296] }", kInvalidArgument, "too many"},
    {"tensor { dtype: 99 }", kInvalidArgument, "dtype 99"},
    {"tensor { dtype: DATA_TYPE_INT8 values: 1 }", kInvalidArgument, "values are for float32"},
    {"tensor { values: 1 data: '1234' }", kInvalidArgument, "both"},
    {"tensor { values: 1 } step: -1", kInvalidArgument, "step"},
    {"tensor { values: [1, 2] } axis: 1", kInvalidArgument, "no axis 1"},
    {"tensor { values: [1, 2] } mask { values: [1, 0, 1] }", kInvalidArgument, "mask_axes"},
    {"tensor { values: 1 } mask { values: 1 } mask_axes: [0, 0, 0, 0, 0, 0, 0, 0, 0]",
     kInvalidArgument, "9 axes"},
    {"tensor { shape: [3000, 400000] } settings { axis: 1 histogram: HISTOGRAM_MODE_CHANNEL }",
     kResourceExhausted, "--max-memory-bytes"},
    {"tensor { values: [1, 2] } mask { shape: 2 data: 'x' }", kInvalidArgument, "mask: shape [2]"},
    {"tensor { shape: [1, 2] values: [1, 2] } lengths: 3", kInvalidArgument, "lengths[0] is 3"},
    {"tensor { values: 1 } settings { window { last: 0 } }", kInvalidArgument, "last:0"},
    {"tensor { values: 1 } settings { histogram: HISTOGRAM_MODE_CHANNEL }", kInvalidArgument,
     "needs an axis"},
    {"tensor { values: 1 } settings { valid_range { min: 1 max: 0 } }", kInvalidArgument,
     "valid_range"},
    {"tensor { shape: 2000000 } axis: 0", kResourceExhausted, "2000000 channels"},
    {"tensor { dtype: DATA_TYPE_INT8 data: 'x' } quantize {}", kInvalidArgument,
     "int8 cannot be quantized"},
    {"tensor { shape: 1001 } quantize {}", kResourceExhausted, "--max-tensor-bytes"},
    {"tensor { values: 1 } quantize { recipe { bits: 17 } }", kInvalidArgument, "bits"},
    {"tensor { values: 1 } quantize { recipe { method: 42 } }", kInvalidArgument, "method 42"},
    {"tensor { values: 1 } quantize { recipe { per_channel: true } }", kInvalidArgument,
     "needs a channel axis"},
    {"tensor { values: [1, 2, 3] } axis: 0 quantize { recipe { method: METHOD_FIXED min: [0, 0] "
     "max: [1, 1] } }",
     kInvalidArgument, "2 fixed ranges for 3 channels"},
    {"tensor { values: 1 } quantize { update: false }", kNotFound, "no such name"},
    {"tensor { values: nan } quantize {}", kFailedPrecondition, "no finite values"},
    {"tensor { values: 1 } quantize { recipe { method: METHOD_MSE } } settings { histogram: "
     "HISTOGRAM_MODE_NONE }",
     kInvalidArgument, "declare the tensor with histogram=tensor"},
    {"tensor { values: [1, 2] } axis: 0 quantize { recipe { method: METHOD_MSE per_channel: true } "
     "}",
     kInvalidArgument, "declare the tensor with histogram=channel"},
    {"tensor { shape: 500 } quantize { outliers: true }", kResourceExhausted, "outliers"},
    {"tensor { values: 1 } quantize { snapshot: 'v1' update: true }", kInvalidArgument,
     "cannot be updated"},
    {"tensor { values: 1 } quantize { snapshot: 'v1' }", kNotFound, "no snapshot v1"},
};

TEST_F(SessionTest, ABadBatchIsNamedAndChangesNothingAndTheStreamGoesOn) {
  TestStream stream = Open();
  int64_t good = 0;
  for (const BadBatch& bad : kBadBatches) {
    SCOPED_TRACE(bad.fields);
    ASSERT_OK(stream.Send(fmt::format("batches {{ name: 'net/bad' {} }}", bad.fields) +
                          Batch("net/good", "1")));
    const v1::StreamResponse replies = stream.Replies();
    ASSERT_EQ(replies.refusals_size(), 1);
    EXPECT_EQ(replies.refusals(0).sequence(), 2 * good + 1);
    EXPECT_THAT(replies.refusals(0).message(), testing::StartsWith("tensor net/bad: "));
    EXPECT_TRUE(FailsWith(FromProto(replies.refusals(0)), bad.code, bad.cause));
    EXPECT_EQ(Get("net/good").count, ++good);
  }
  EXPECT_THAT(Must(core_->ListKeys("", "", 9)), ElementsAre("net/good"));
}

TEST_F(SessionTest, ABadNameIsShownAsText) {
  EXPECT_TRUE(FailsWith(FromProto(Exchange(Batch("a\\nb", "1")).refusals(0)), kInvalidArgument,
                        "tensor a\\x0ab: "));
}

TEST_F(SessionTest, ChunksFinishTheMaskAndThenTheTensor) {
  TestStream stream = Open();
  ASSERT_OK(stream.Send(R"(batches { name: 'x' axis: 1
      mask { dtype: DATA_TYPE_BOOL shape: 3 data: '\1' more: true }
      tensor { dtype: DATA_TYPE_UINT8 shape: [3, 2] data: '\1' more: true } })"));
  ASSERT_OK(stream.Send(R"(chunk { data: '\0\1' })"));
  ASSERT_OK(stream.Send(R"(chunk { data: '\2\77\77\3' more: true })"));
  EXPECT_EQ(core_->Get("x").status().code(), kNotFound);
  ASSERT_OK(stream.Send(R"(chunk { data: '\6' })" + Batch("y", "1")));
  EXPECT_THAT(Get("x").channels.value().mean, ElementsAre(2, 4));
  EXPECT_EQ(Get("x").last_step, 0);
  EXPECT_EQ(Get("y").count, 1);
}

TEST_F(SessionTest, AChunkedBatchCountsWholeOrNotAtAll) {
  const std::string head = "batches { name: 'x' tensor { shape: 3 data: '1234' more: true } }";
  for (const char* second : {"data: '1234'", "data: '123456789012'", "data: '123' more: true"}) {
    TestStream stream = Open();
    ASSERT_OK(stream.Send(head));
    ASSERT_OK(stream.Send(fmt::format("chunk {{ {} }}", second)));
    if (std::string_view(second).ends_with("true")) {
      ASSERT_OK(stream.Send("chunk { data: '12345' }"));
    }
    EXPECT_EQ(stream.Replies().refusals_size(), 1) << second;
    EXPECT_OK(stream.End());
  }
  TestStream cut = OpenAsWriter();
  ASSERT_OK(cut.Send(head));
  EXPECT_TRUE(FailsWith(cut.End(), kInvalidArgument, "tensor x: the stream ended"));
  OpenAsWriter();
  EXPECT_EQ(resumed_.writer.position, 0);
  EXPECT_THAT(Must(core_->ListKeys("", "", 9)), IsEmpty());
}

TEST_F(SessionTest, BrokenFramingEndsTheStream) {
  EXPECT_TRUE(FailsWith(Open().Send("chunk {}"), kInvalidArgument, "more"));
  EXPECT_TRUE(
      FailsWith(Open().Send("batches { name: 'x' tensor { more: true } }" + Batch("y", "1")),
                kInvalidArgument, "another batch began"));
  EXPECT_TRUE(
      FailsWith(OpenAsWriter().Send("writer { id: 'v' }"), kInvalidArgument, "first message"));
}

TEST_F(SessionTest, QuantizesByTheRangeThatIncludesTheBatch) {
  const std::string minmax = "quantize { recipe { method: METHOD_MINMAX bits: 2 } }";
  EXPECT_THAT(Exchange(Batch("x", "0, 1.4, 3", minmax)).quantized().values().values(),
              ElementsAre(0, 1, 3));
  EXPECT_THAT(Exchange(Batch("x", "1.4, 6", minmax)).quantized().values().values(),
              ElementsAre(2, 6));
  const v1::Quantized frozen =
      Exchange(Batch("x", "9", "quantize { update: false recipe { method: METHOD_MINMAX } }"))
          .quantized();
  EXPECT_THAT(frozen.values().values(), ElementsAre(6));
  EXPECT_EQ(frozen.stats().count(), 5);
}

TEST_F(SessionTest, AFixedRangeWithoutUpdateNeedsNoName) {
  const std::string fixed =
      "axis: 0 quantize { update: false recipe { method: METHOD_FIXED min: [0, 0] max: [3, 6] "
      "bits: 2 } }";
  EXPECT_THAT(Exchange(Batch("x", "1.2, 1.2", fixed)).quantized().values().values(),
              ElementsAre(1, 2));
  EXPECT_THAT(Must(core_->ListKeys("", "", 9)), IsEmpty());
}

TEST_F(SessionTest, QuantizingAStepOfNanIsRefusedBeforeItEmptiesTheWindow) {
  Exchange(Batch("x", "1", "settings { window { last: 1 } }"));
  EXPECT_EQ(FromProto(Exchange(Batch("x", "nan", "quantize {}")).refusals(0)).code(),
            kFailedPrecondition);
  EXPECT_EQ(Get("x").count, 1);
}

TEST_F(SessionTest, AFailingDeviceEndsTheStreamAndTheBatchCanBeResent) {
  backend_ = std::make_unique<FaultyBackend>(FaultyBackend::Fault::kError);
  EXPECT_TRUE(FailsWith(OpenAsWriter().Send(Batch("x", "1", "sequence: 1")), kUnavailable,
                        "tensor x: the device"));
  EXPECT_EQ(core_->Get("x").status().code(), kNotFound);
  OpenAsWriter();
  EXPECT_EQ(resumed_.writer.position, 0);
}

TEST_F(SessionTest, ARecipeThatNoLongerFitsItsNameIsRefused) {
  const Recipe two_ranges = {.method = Method::kFixed, .min = {0, 0}, .max = {1, 1}};
  ASSERT_OK(core_->Declare("x", {.axis = 0, .recipe = two_ranges}));
  TestStream stream = Open();
  ASSERT_OK(stream.Send("batches { name: 'x' tensor { shape: 0 more: true } quantize {} }"));
  ASSERT_OK(core_->Declare("x", {.axis = 0, .recipe = Recipe()}));
  Exchange(Batch("x", "1, 2, 3"));
  ASSERT_OK(stream.Send("chunk {}"));
  EXPECT_TRUE(
      FailsWith(FromProto(stream.Replies().refusals(0)), kInvalidArgument, "2 fixed ranges for 3"));
}

TEST_F(SessionTest, ManyLargeAnswersToOneMessageAreMadeAFewAtATime) {
  Exchange(fmt::format(
      "batches {{ name: 'x' axis: 0 tensor {{ dtype: DATA_TYPE_INT8 shape: 20000 data: '{}' }} }}",
      std::string(20'000, 'a')));
  v1::StreamRequest request;
  for (int i = 0; i < 20; ++i) {
    v1::Batch& batch = *request.add_batches();
    batch.set_name("x");
    batch.mutable_tensor()->add_shape(0);
  }
  Session session(Context(*core_), {.quantize_all = true});
  ASSERT_OK(session.Handle(request));
  size_t answers = session.TakeReplies().size();
  EXPECT_LE(answers, 2);  // Each has over half a MiB of statistics.
  for (; session.has_backlog(); answers += session.TakeReplies().size())
    ASSERT_OK(session.Continue());
  EXPECT_EQ(answers, 20);
}

TEST_F(SessionTest, AcknowledgesOnlyWhatIsCommittedAndManyBatchesShareACommit) {
  TestStream stream = Open();
  for (int i = 0; i < 50; ++i) ASSERT_OK(stream.Send(Batch(std::to_string(i), "1")));
  EXPECT_EQ(stream.Replies().durable_sequence(), 0);
  ASSERT_OK(stream.Flush());
  EXPECT_EQ(stream.Replies().durable_sequence(), 50);
  EXPECT_EQ(faults_.commit_count, 1);
}

}  // namespace
}  // namespace calibrant
