// A stand-in for NVIDIA's driver, with two small GPUs. It is as unhelpful as the real one is
// allowed to be: no work runs until something waits for it, new memory is full of rubbish, and
// freed memory is overwritten. So a missing wait, clear or reference gives a wrong result. It also
// keeps the rules on contexts and on capturing graphs.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tests/stand_in/controls.h"
#include "tests/stand_in/kernels.h"

namespace {

enum Result {
  kSuccess = 0,
  kInvalidValue = 1,
  kInvalidContext = 201,
  kInvalidHandle = 400,
  kNotFound = 500,
  kNotReady = 600,
  kUnsupportedInCapture = 900,
  kCaptureInvalidated = 901,
};

constexpr int kGpuCount = 2;
constexpr int kMultiprocessors = 2;
constexpr size_t kGpuBytes = size_t{16} << 30;
constexpr int kPinned = -1;
constexpr int kRelaxedMode = 2;

using Work = std::function<void()>;
using Graph = std::vector<Work>;

struct Context {
  int ordinal;
};

struct Stream {
  const Context* context;
  std::deque<Work> queued;
  int64_t done = 0;
  std::unique_ptr<Graph> capture;
  bool capture_is_spoiled = false;
};

// A point in a stream's work.
struct Event {
  Stream* stream = nullptr;
  int64_t position = 0;
};

struct Allocation {
  size_t bytes;
  int ordinal;  // Or kPinned.
};

struct State {
  std::mutex mu;
  Context contexts[kGpuCount] = {{0}, {1}};
  std::deque<Stream> streams;  // Each GPU's default stream comes first. None is ever removed.
  std::set<Stream*> capturing;
  std::map<const std::byte*, Allocation> allocations;
  std::map<std::string, std::pair<int, int>> faults;  // An error, and how many calls to skip.
  std::set<const stand_in::Kernel*> quantizers;
  int sticky_error = kSuccess;
  bool miscomputes = false;
  bool drops_work = false;
  int64_t downloaded_bytes = 0;

  State() {
    for (const Context& context : contexts) streams.push_back({&context});
  }
};

State& state = *new State;
thread_local std::vector<const Context*> context_stack;
thread_local int capture_mode = 0;
thread_local std::map<std::string, int64_t> calls;

enum Needs {
  kNothing,
  kContext,
  kSafeMoment,  // A context, and no capture that the call would spoil.
};

int SpoilCaptures() {
  for (Stream* stream : state.capturing) stream->capture_is_spoiled = true;
  return kUnsupportedInCapture;
}

// The error that a rule or an injected fault has for a call, if any.
int Admit(const char* symbol, Needs needs) {
  ++calls[symbol];
  if (const auto fault = state.faults.find(symbol);
      fault != state.faults.end() && fault->second.second-- == 0) {
    return state.faults.extract(fault).mapped().first;
  }
  if (needs == kNothing) return kSuccess;
  if (context_stack.empty()) return kInvalidContext;
  if (needs == kSafeMoment && !state.capturing.empty() && capture_mode != kRelaxedMode)
    return SpoilCaptures();
  return state.sticky_error;
}

// The handles 0, 1 and 2 are all the default stream.
Stream& StreamOf(Stream* handle) {
  return reinterpret_cast<uintptr_t>(handle) > 2 ? *handle
                                                 : state.streams[context_stack.back()->ordinal];
}

Event EndOf(Stream& stream) { return {&stream, stream.done + std::ssize(stream.queued)}; }

void RunUpTo(Event event) {
  while (event.stream != nullptr && event.stream->done < event.position) {
    const Work work = std::move(event.stream->queued.front());
    event.stream->queued.pop_front();
    work();
    ++event.stream->done;
  }
}

int Enqueue(Stream* handle, Work work) {
  Stream& stream = StreamOf(handle);
  if (stream.context != context_stack.back()) return kInvalidHandle;
  if (state.drops_work) return kSuccess;
  if (stream.capture != nullptr) {
    stream.capture->push_back(std::move(work));
  } else {
    stream.queued.push_back(std::move(work));
  }
  return kSuccess;
}

const Allocation* AllocationOf(const void* data, size_t bytes = 1) {
  const auto* first = static_cast<const std::byte*>(data);
  const auto after = state.allocations.upper_bound(first);
  if (after == state.allocations.begin()) return nullptr;
  const auto& [start, allocation] = *std::prev(after);
  return first + bytes <= start + allocation.bytes ? &allocation : nullptr;
}

bool IsOnGpu(const void* data, size_t bytes) {
  const Allocation* allocation = AllocationOf(data, bytes);
  return allocation != nullptr && allocation->ordinal != kPinned;
}

void Allocate(void** data, size_t bytes, int ordinal) {
  *data = std::memset(::operator new (bytes, std::align_val_t{256}), 0xA5, bytes);
  state.allocations[static_cast<std::byte*>(*data)] = {bytes, ordinal};
}

int Free(void* data) {
  const auto allocation = state.allocations.extract(static_cast<std::byte*>(data));
  if (allocation.empty()) return kInvalidValue;
  explicit_bzero(data, allocation.mapped().bytes);
  ::operator delete (data, std::align_val_t{256});
  return kSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
#define ENTER(needs)                    \
  const std::lock_guard lock(state.mu); \
  if (const int error = Admit(__func__, needs)) return error

extern "C" {

int cuInit(unsigned) {
  ENTER(kNothing);

  return kSuccess;
}

int cuGetErrorString(int, const char** text) {
  ENTER(kNothing);
  *text = "the stand-in says no";
  return kSuccess;
}

// Devices and contexts.

int cuDeviceGetCount(int* count) {
  ENTER(kNothing);
  *count = kGpuCount;
  return kSuccess;
}

int cuDeviceGet(int* device, int ordinal) {
  ENTER(kNothing);
  *device = ordinal;
  return kSuccess;
}

int cuDeviceGetName(char* name, int size, int) {
  ENTER(kNothing);
  snprintf(name, size, "Stand-in GPU");
  return kSuccess;
}

int cuDeviceGetAttribute(int* value, int, int) {
  ENTER(kNothing);
  *value = kMultiprocessors;
  return kSuccess;
}

int cuDeviceTotalMem_v2(size_t* bytes, int) {
  ENTER(kNothing);
  *bytes = kGpuBytes;
  return kSuccess;
}

int cuDevicePrimaryCtxRetain(Context** context, int device) {
  ENTER(kNothing);
  *context = &state.contexts[device];
  return kSuccess;
}

int cuCtxPushCurrent_v2(const Context* context) {
  ENTER(kNothing);
  context_stack.push_back(context);
  return kSuccess;
}

int cuCtxPopCurrent_v2(const Context** context) {
  ENTER(kNothing);
  *context = context_stack.back();
  context_stack.pop_back();
  return kSuccess;
}

int cuCtxSynchronize() {
  ENTER(kContext);
  if (!state.capturing.empty()) return SpoilCaptures();
  for (Stream& stream : state.streams) {
    if (stream.context == context_stack.back()) RunUpTo(EndOf(stream));
  }
  return kSuccess;
}

// Kernels. The image is not looked at.

int cuModuleLoadData(void** module, const void*) {
  ENTER(kSafeMoment);
  *module = &state;
  return kSuccess;
}

int cuModuleGetFunction(const stand_in::Kernel** kernel, void*, const char* name) {
  ENTER(kContext);
  *kernel = stand_in::FindKernel(name);
  if (std::string_view(name).starts_with("quantize")) state.quantizers.insert(*kernel);
  return *kernel != nullptr ? kSuccess : kNotFound;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const stand_in::Kernel* kernel, int,
                                                size_t) {
  ENTER(kContext);
  *blocks = kernel->blocks_per_multiprocessor;
  return kSuccess;
}

int cuLaunchKernel(const stand_in::Kernel* kernel, unsigned blocks, unsigned, unsigned, unsigned,
                   unsigned, unsigned, unsigned, Stream* stream, void** parameters, void**) {
  ENTER(kContext);
  if (blocks == 0) return kInvalidValue;
  if (state.miscomputes && state.quantizers.contains(kernel)) return kSuccess;
  const std::string arguments(static_cast<const char*>(parameters[0]), kernel->argument_bytes);
  return Enqueue(stream, [=] { kernel->run(blocks, arguments.data()); });
}

// Memory.

int cuMemAlloc_v2(void** data, size_t bytes) {
  ENTER(kSafeMoment);
  Allocate(data, bytes, context_stack.back()->ordinal);
  return kSuccess;
}

int cuMemHostAlloc(void** data, size_t bytes, unsigned) {
  ENTER(kSafeMoment);
  Allocate(data, bytes, kPinned);
  return kSuccess;
}

int cuMemFree_v2(void* data) {
  ENTER(kSafeMoment);
  return Free(data);
}

int cuMemFreeHost(void* data) {
  ENTER(kSafeMoment);
  return Free(data);
}

int cuMemsetD8Async(void* data, unsigned char value, size_t bytes, Stream* stream) {
  ENTER(kContext);
  if (!IsOnGpu(data, bytes)) return kInvalidValue;
  return Enqueue(stream, [=] { std::memset(data, value, bytes); });
}

// Memory that is not pinned is read at once, and a copy into it is waited for.
int cuMemcpyHtoDAsync_v2(void* to, const char* from, size_t bytes, Stream* stream) {
  ENTER(kContext);
  if (!IsOnGpu(to, bytes)) return kInvalidValue;
  if (AllocationOf(from, bytes) != nullptr)
    return Enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return Enqueue(stream, [to, copy = std::string(from, bytes)] {
    copy.copy(static_cast<char*>(to), copy.size());
  });
}

int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  ENTER(kContext);
  if (!IsOnGpu(from, bytes)) return kInvalidValue;
  state.downloaded_bytes += static_cast<int64_t>(bytes);
  const int result = Enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  if (AllocationOf(to, bytes) == nullptr) RunUpTo(EndOf(StreamOf(stream)));
  return result;
}

// It is asked for the memory's type, and then for its GPU.
int cuPointerGetAttributes(unsigned, int*, int** values, const void* data) {
  ENTER(kNothing);
  const Allocation* allocation = AllocationOf(data);
  *values[0] = allocation == nullptr ? 0 : allocation->ordinal == kPinned ? 1 : 2;
  *values[1] = allocation == nullptr ? -2 : std::max(allocation->ordinal, 0);
  return kSuccess;
}

// Streams and events. The project never uses an event inside a capture, so that spoils it here.

int cuStreamCreateWithPriority(Stream** stream, unsigned, int) {
  ENTER(kContext);
  state.streams.push_back({context_stack.back()});
  *stream = &state.streams.back();
  return kSuccess;
}

int cuStreamDestroy_v2(Stream*) {
  ENTER(kContext);

  return kSuccess;
}

int cuStreamGetCtx(Stream* stream, const Context** context) {
  ENTER(kContext);
  *context = StreamOf(stream).context;
  return kSuccess;
}

int cuStreamSynchronize(Stream* stream) {
  ENTER(kSafeMoment);
  if (StreamOf(stream).capture != nullptr) return SpoilCaptures();
  RunUpTo(EndOf(StreamOf(stream)));
  return kSuccess;
}

int cuStreamWaitEvent(Stream* stream, const Event* event, unsigned) {
  ENTER(kContext);
  if (StreamOf(stream).capture != nullptr) return SpoilCaptures();
  return Enqueue(stream, [point = *event] { RunUpTo(point); });
}

int cuEventCreate(Event** event, unsigned) {
  ENTER(kContext);
  *event = new Event;
  return kSuccess;
}

int cuEventDestroy_v2(Event* event) {
  ENTER(kNothing);
  delete event;
  return kSuccess;
}

int cuEventRecord(Event* event, Stream* stream) {
  ENTER(kContext);
  if (StreamOf(stream).capture != nullptr) return SpoilCaptures();
  *event = EndOf(StreamOf(stream));
  return kSuccess;
}

int cuEventQuery(const Event* event) {
  ENTER(kSafeMoment);
  return event->stream == nullptr || event->stream->done >= event->position ? kSuccess : kNotReady;
}

int cuEventSynchronize(const Event* event) {
  ENTER(kSafeMoment);
  RunUpTo(*event);
  return kSuccess;
}

// Graphs, which are always captured in the strictest mode.

int cuThreadExchangeStreamCaptureMode(int* mode) {
  ENTER(kNothing);
  std::swap(*mode, capture_mode);
  return kSuccess;
}

int cuStreamIsCapturing(Stream* stream, int* status) {
  ENTER(kContext);
  *status = StreamOf(stream).capture != nullptr ? 1 : 0;
  return kSuccess;
}

int cuStreamBeginCapture_v2(Stream* stream, int) {
  ENTER(kContext);
  stream->capture = std::make_unique<Graph>();
  state.capturing.insert(stream);
  return kSuccess;
}

int cuStreamEndCapture(Stream* stream, Graph** graph) {
  ENTER(kContext);
  state.capturing.erase(stream);
  *graph = stream->capture.release();
  return std::exchange(stream->capture_is_spoiled, false) ? kCaptureInvalidated : kSuccess;
}

int cuGraphInstantiateWithFlags(Graph** ready, const Graph* graph, uint64_t) {
  ENTER(kContext);
  *ready = new Graph(*graph);
  return kSuccess;
}

int cuGraphLaunch(const Graph* graph, Stream* stream) {
  ENTER(kContext);
  for (const Work& work : *graph) Enqueue(stream, work);
  return kSuccess;
}

int cuGraphDestroy(Graph* graph) {
  ENTER(kNothing);
  delete graph;
  return kSuccess;
}

int cuGraphExecDestroy(Graph* graph) {
  ENTER(kNothing);
  delete graph;
  return kSuccess;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

void StandInFail(const char* symbol, int error, int skipped) {
  const std::lock_guard lock(state.mu);
  state.faults[symbol] = {error, skipped};
}

void StandInBreak(int error) {
  const std::lock_guard lock(state.mu);
  state.sticky_error = error;
}

void StandInMiscompute(bool wrong) {
  const std::lock_guard lock(state.mu);
  state.miscomputes = wrong;
}

int64_t StandInCalls(const char* symbol) { return calls[symbol]; }

int64_t StandInDownloadedBytes() {
  const std::lock_guard lock(state.mu);
  return state.downloaded_bytes;
}

void StandInDropWork(bool drop) {
  const std::lock_guard lock(state.mu);
  state.drops_work = drop;
}

void StandInAdopt(const void* data, size_t bytes, int ordinal) {
  const std::lock_guard lock(state.mu);
  const auto* first = static_cast<const std::byte*>(data);
  state.allocations.erase(state.allocations.lower_bound(first),
                          state.allocations.lower_bound(first + bytes));
  if (ordinal >= 0) state.allocations[first] = {bytes, ordinal};
}
