// The SDK against servers that answer, but fail as a test tells them to.
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "calibrant/v1/calibrant.grpc.pb.h"
#include "client/cpp/client.h"
#include "common/grpc.h"
#include "tests/support/status_matchers.h"

namespace calibrant {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

// Serves one writer at a time, on a free loopback port. It stores only the names of batches, and
// refuses all that are to be quantized.
class ScriptedServer final : public v1::Calibrant::Service {
 public:
  static constexpr int64_t kMaxTensorBytes = 1024;

  ScriptedServer() {
    int port = 0;
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    address_ = fmt::format("127.0.0.1:{}", port);
  }

  ~ScriptedServer() override { server_->Shutdown(std::chrono::system_clock::now()); }

  // Every call but ResumeWriter fails so from now on, as with a full disk. OK ends that.
  void FailWith(const absl::Status& fault) {
    const std::lock_guard lock(mu_);
    fault_ = fault;
  }

  std::vector<std::string> stored_names() {
    const std::lock_guard lock(mu_);
    return stored_names_;
  }

  const std::string& address() const { return address_; }
  int call_count() const { return call_count_; }  // Without those of ResumeWriter.
  int64_t received_bytes() const { return received_bytes_; }

 private:
  grpc::Status ResumeWriter(grpc::ServerContext* /*context*/,
                            const v1::ResumeWriterRequest* request,
                            v1::ResumeWriterResponse* response) override {
    response->set_epoch(request->writer().epoch() + 1);
    response->set_durable_sequence(request->acknowledged_sequence());
    response->set_max_tensor_bytes(kMaxTensorBytes);
    return grpc::Status::OK;
  }

  grpc::Status Observe(
      grpc::ServerContext* /*context*/,
      grpc::ServerReaderWriter<v1::StreamResponse, v1::StreamRequest>* stream) override {
    if (grpc::Status status = BeginCall(); !status.ok()) return status;
    v1::Batch unfinished;
    for (v1::StreamRequest request; stream->Read(&request);) {
      received_bytes_ += static_cast<int64_t>(request.ByteSizeLong());
      v1::StreamResponse reply;
      reply.set_send_limit_bytes(1 << 30);
      if (request.has_chunk() && !request.chunk().more()) Take(unfinished, reply);
      for (const v1::Batch& batch : request.batches()) {
        if (batch.tensor().more()) {
          unfinished = batch;
        } else {
          Take(batch, reply);
        }
      }
      stream->Write(reply);
    }
    return grpc::Status::OK;
  }

  grpc::Status List(grpc::ServerContext* /*context*/, const v1::ListRequest* /*request*/,
                    v1::ListResponse* /*response*/) override {
    return BeginCall();
  }

  grpc::Status Delete(grpc::ServerContext* /*context*/, const v1::DeleteRequest* /*request*/,
                      v1::DeleteResponse* /*response*/) override {
    return BeginCall();
  }

  grpc::Status Merge(grpc::ServerContext* /*context*/,
                     grpc::ServerReader<v1::MergeRequest>* /*reader*/,
                     v1::MergeResponse* /*response*/) override {
    return BeginCall();
  }

  grpc::Status BeginCall() {
    ++call_count_;
    const std::lock_guard lock(mu_);
    return ToGrpc(fault_);
  }

  void Take(const v1::Batch& batch, v1::StreamResponse& reply) {
    reply.set_durable_sequence(batch.sequence());
    if (batch.has_quantize()) {
      v1::Refusal& refusal = *reply.add_refusals();
      refusal.set_sequence(batch.sequence());
      refusal.set_code(grpc::StatusCode::RESOURCE_EXHAUSTED);
      refusal.set_message(fmt::format("it has {} values", batch.tensor().shape(0)));
      return;
    }
    const std::lock_guard lock(mu_);
    stored_names_.push_back(batch.name());
  }

  std::mutex mu_;  // Guards the next two.
  absl::Status fault_;
  std::vector<std::string> stored_names_;
  std::atomic<int> call_count_ = 0;
  std::atomic<int64_t> received_bytes_ = 0;
  std::string address_;
  std::unique_ptr<grpc::Server> server_;
};

class OutageTest : public testing::Test {
 protected:
  Client Connect(ClientOptions options = {}) {
    if (options.address.empty()) options.address = server_.address();
    if (!options.on_warning) options.on_warning = [](std::string_view /*message*/) {};
    return Must(Client::Connect(options));
  }

  static absl::Status Observe(const Client& client, std::string_view name) {
    return client.Observe(name, TensorView::Of(std::vector<float>{1}));
  }

  // One call of each kind that is safe to repeat: a stream, a unary call and a merge.
  static std::vector<std::function<absl::Status(const Client&)>> RepeatableCalls() {
    return {[](const Client& client) {
              RETURN_IF_ERROR(Observe(client, "x"));
              return client.Flush();
            },
            [](const Client& client) { return client.List().status(); },
            [](const Client& client) { return client.Merge(Collector()).status(); }};
  }

  ScriptedServer server_;
};

TEST_F(OutageTest, AFullDiskIsQuotedByEveryKindOfCall) {
  server_.FailWith(Unavailable("the disk is full"));
  for (const auto& call : RepeatableCalls()) {
    EXPECT_EQ(call(Connect({.reconnect_timeout = 40ms})),
              Unavailable("the server at {} fails: the disk is full", server_.address()));
  }
}

TEST_F(OutageTest, AWaitSaysWhatItIsForAndKeepsItsBatchesAndBacksOff) {
  server_.FailWith(Unavailable("the disk is full"));
  std::vector<std::string> warnings;
  const auto free_the_disk = [&](std::string_view message) {
    warnings.emplace_back(message);
    server_.FailWith(absl::OkStatus());
  };
  const Client client = Connect({.on_warning = free_the_disk});
  const auto start = std::chrono::steady_clock::now();
  for (const char* name : {"a", "b", "c"}) ASSERT_OK(Observe(client, name));
  ASSERT_OK(client.Close());
  EXPECT_THAT(server_.stored_names(), ElementsAre("a", "b", "c"));
  // After five tries there are two a second at most, however slow the machine is.
  EXPECT_LE(server_.call_count(), 5 + (std::chrono::steady_clock::now() - start) / 500ms);
  EXPECT_THAT(warnings, ElementsAre(testing::AllOf(HasSubstr("waiting up to"),
                                                   HasSubstr("the disk is full"))));
}

TEST_F(OutageTest, AnAddressThatLacksTheServiceIsPassedOverByEveryKindOfCall) {
  ScriptedServer stranger;
  stranger.FailWith(Unimplemented("404"));
  auto calls = RepeatableCalls();
  calls.emplace_back([](const Client& client) { return client.Delete("x").status(); });
  for (const auto& call : calls) {
    // A client begins with any address, so this goes on until one has begun with the stranger's.
    for (const int before = stranger.call_count(); stranger.call_count() == before;)
      ASSERT_OK(call(Connect({.address = stranger.address() + "," + server_.address()})));
  }
}

TEST_F(OutageTest, AFaultOfEveryAddressIsReturnedAndTheBatchesAreKept) {
  ScriptedServer other;
  for (ScriptedServer* server : {&server_, &other}) server->FailWith(Internal("no such table"));
  const Client client =
      Connect({.address = other.address() + "," + server_.address(), .reconnect_timeout = 24h});
  ASSERT_OK(Observe(client, "x"));
  EXPECT_EQ(client.Flush(), Internal("no such table"));
  EXPECT_GT(server_.call_count(), 0);
  EXPECT_GT(other.call_count(), 0);

  for (ScriptedServer* server : {&server_, &other}) server->FailWith(absl::OkStatus());
  EXPECT_OK(client.Flush());
  EXPECT_EQ(server_.stored_names().size() + other.stored_names().size(), 1);
}

TEST_F(OutageTest, AnyOtherErrorIsReturnedAtOnce) {
  const absl::Status error = ResourceExhausted("past --max-memory-bytes");
  server_.FailWith(error);
  for (const auto& call : RepeatableCalls()) EXPECT_EQ(call(Connect()), error);
  EXPECT_EQ(server_.call_count(), 3);
}

TEST_F(OutageTest, ACallThatMayHaveTakenEffectIsNotRepeated) {
  server_.FailWith(Unavailable("the store did not answer"));
  EXPECT_TRUE(FailsWith(Connect().Delete("x"), kUnavailable,
                        "the store did not answer; the call may or may not have taken effect"));
  EXPECT_EQ(server_.call_count(), 1);
}

TEST_F(OutageTest, ClosingSaysHowManyBatchesAreLost) {
  server_.FailWith(Unavailable("the disk is full"));
  const Client client = Connect({.reconnect_timeout = 0ms});
  for (const char* name : {"a", "b"}) ASSERT_OK(Observe(client, name));
  EXPECT_TRUE(FailsWith(client.Close(), kUnavailable, "2 batches may not have been counted"));
}

TEST_F(OutageTest, OnlyTheHeadOfATensorTooLargeToQuantizeIsSent) {
  const Client client = Connect();
  // One would share its head's message, and the other would take chunks, as would its mask.
  for (const int64_t count : {100'000, 2'000'000}) {
    const std::vector<float> x(count, 1);
    EXPECT_TRUE(
        FailsWith(client.Quantize("x", TensorView::Of(x), {.batch = {.mask = TensorView::Of(x)}}),
                  kResourceExhausted, fmt::format("it has {} values", count)));
  }
  EXPECT_LT(server_.received_bytes(), 2000);

  // The limit is not one on observing.
  ASSERT_OK(client.Observe("y", TensorView::Of(std::vector<float>(1000, 1))));
  ASSERT_OK(client.Flush());
  EXPECT_GT(server_.received_bytes(), 4000);
  EXPECT_THAT(server_.stored_names(), ElementsAre("y"));
}

}  // namespace
}  // namespace calibrant
