// Any bytes as a run of requests. Each is a byte that chooses the call, two bytes of length, and a
// message.
#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/text_format.h>

#include <array>

#include "kernels/cpu/cpu_backend.h"
#include "server/ingest/session.h"
#include "server/rpc/handlers.h"
#include "server/rpc/tensor_handlers.h"
#include "tests/fuzz/require.h"
#include "tests/support/faulty_store.h"
#include "tests/support/scratch_directory.h"

namespace calibrant {
namespace {

constexpr int64_t kMaxTensorBytes = 1 << 20;

constexpr const char* kFirstBatches = R"pb(
  batches {
    name: "s/a"
    settings { keep_last: true }
    tensor { values: [ -1, 0, 2.5 ] }
  }
  batches {
    name: "s/b"
    axis: 0
    tensor {
      shape: [ 2, 2 ]
      values: [ 1, 2, 3, 4 ]
    }
  }
)pb";

// A few names and a snapshot. Every later commit fails, so each input meets the same state.
struct Fixture {
  Fixture() {
    v1::StreamRequest request;
    Require(google::protobuf::TextFormat::ParseFromString(kFirstBatches, &request) &&
                Session(context, {}).Handle(request).ok() &&
                core->scopes.CreateSnapshot("s", "v").ok(),
            "the first state is stored");
  }

  google::protobuf::LogSilencer quiet;
  ScratchDirectory directory;
  StoreFaults faults;
  std::unique_ptr<Core> core = *Core::Open(
      *OpenFaultyStore(directory / "db", faults),
      {.limits = {.max_channels = 1024}, .journal = {.commit_delay = std::chrono::hours(1)}});
  std::unique_ptr<Backend> backend = NewCpuBackend({.max_threads = 1});
  Quota memory{kMaxTensorBytes};
  RequestContext context = {*core, *backend, memory, kMaxTensorBytes};
};

void RequireNoFault(const absl::Status& status) {
  Require(!absl::IsInternal(status) && !absl::IsDataLoss(status),
          "no request breaks the server: " + status.ToString());
}

template <typename Request>
void Call(const RequestContext& context, const std::string& bytes) {
  if (Request request; request.ParseFromString(bytes))
    RequireNoFault(Serve(context, request).status());
}

template <typename Request>
void Compute(const RequestContext& context, const std::string& bytes) {
  TensorCall<Request> call;
  if (!call.request.ParseFromString(bytes)) return;
  TensorAssembler assembler(kMaxTensorBytes);
  call.fault = BeginTensors(call.request, assembler);
  if (!assembler.complete()) call.fault = InvalidArgument("the request ended early");
  call.tensors = std::move(assembler.tensors());
  RequireNoFault(Serve(context, call).status());
}

void Merge(const RequestContext& context, const std::string& bytes) {
  IncomingMerge merge(kMaxTensorBytes);
  if (v1::MergeRequest request; request.ParseFromString(bytes) && merge.Add(request).ok())
    RequireNoFault(Serve(context, std::move(merge)).status());
}

constexpr std::array kCalls = {Call<v1::DeclareRequest>,
                               Call<v1::GetRequest>,
                               Call<v1::ListRequest>,
                               Call<v1::ValueRequest>,
                               Call<v1::CompareRequest>,
                               Call<v1::ExportRequest>,
                               Merge,
                               Call<v1::ListSnapshotsRequest>,
                               Compute<v1::GradientRequest>,
                               Compute<v1::RunOpRequest>,
                               Call<v1::GetSettingsRequest>,
                               Call<v1::SecondMomentsRequest>,
                               Call<v1::ListIncidentsRequest>};

// Returns whether the stream goes on.
bool Stream(Session& session, const std::string& bytes) {
  v1::StreamRequest request;
  if (!request.ParseFromString(bytes)) return false;
  absl::Status status = session.Handle(request);
  for (; status.ok() && session.has_backlog(); status = session.Continue()) session.TakeReplies();
  RequireNoFault(status);
  for (const v1::StreamResponse& reply : session.TakeReplies()) {
    Require(v1::StreamResponse().ParseFromString(reply.SerializeAsString()),
            "a client can parse each reply");
  }
  return status.ok();
}

void Fuzz(std::span<const uint8_t> input) {
  static Fixture fixture;
  fixture.faults.lost = 1 << 30;
  Session session(fixture.context, {});
  for (bool open = true; open && input.size() >= 3;) {
    const size_t call = input[0] % (kCalls.size() + 1);
    const size_t size = std::min<size_t>(input[1] | input[2] << 8, input.size() - 3);
    const std::string bytes(reinterpret_cast<const char*>(input.data()) + 3, size);
    input = input.subspan(3 + size);
    if (call == 0) {
      open = Stream(session, bytes);
    } else {
      kCalls[call - 1](fixture.context, bytes);
    }
  }
  const auto reset = fixture.core->editor.Declare("reset", {});
  Require(!reset.ok() || !reset->Wait().ok(), "the input's changes are dropped");
}

}  // namespace
}  // namespace calibrant

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  calibrant::Fuzz({data, size});
  return 0;
}
