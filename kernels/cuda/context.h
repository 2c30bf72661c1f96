// A GPU's primary context, and the streams and events in it.
#pragma once

#include <memory>
#include <utility>

#include "kernels/base/status.h"
#include "kernels/cuda/driver.h"

namespace calibrant::cuda {

// The context that PyTorch, JAX, CuPy and the CUDA runtime use too. It is never released.
// Thread-safe.
class Context {
 public:
  Context(const Driver& driver, ContextHandle handle) : driver_(driver), handle_(handle) {}

  // Calls the driver in this context, and leaves the thread as it found it.
  template <typename Function, typename... Arguments>
  absl::Status Call(Function Driver::*function, Arguments... arguments) const {
    return driver_.StatusOf(Try(function, arguments...), (driver_.*function).symbol);
  }

  // Like Call, but returns the driver's own number.
  template <typename Function, typename... Arguments>
  int Try(Function Driver::*function, Arguments... arguments) const {
    if (const int result = driver_.cuCtxPushCurrent_v2.address(handle_)) return result;
    // In any other mode, waiting or allocating would spoil a graph that the program is capturing,
    // even on another thread and another stream.
    int mode = kRelaxedCaptureMode;
    driver_.cuThreadExchangeStreamCaptureMode.address(&mode);
    const int result = (driver_.*function).address(arguments...);
    driver_.cuThreadExchangeStreamCaptureMode.address(&mode);
    ContextHandle popped = nullptr;
    driver_.cuCtxPopCurrent_v2.address(&popped);
    return result;
  }

  // Whether work on `stream` goes into a CUDA graph. InvalidArgument if it is another context's.
  absl::StatusOr<bool> IsCapturing(StreamHandle stream) const;

 private:
  const Driver& driver_;
  ContextHandle handle_;
};

// A stream of our own. It does not wait for the default stream, and its short kernels go ahead of
// the program's long ones.
class Stream {
 public:
  static absl::StatusOr<Stream> Create(const Context& context);

  StreamHandle get() const { return handle_.get(); }

 private:
  struct Destroy {
    const Context* context;
    void operator()(StreamHandle handle) const {
      context->Try(&Driver::cuStreamDestroy_v2, handle);
    }
  };

  Stream(const Context& context, StreamHandle handle) : handle_(handle, {&context}) {}

  std::unique_ptr<CUstream_st, Destroy> handle_;
};

// Marks a point in a stream's work. An event that was never recorded has been reached.
class Event {
 public:
  static absl::StatusOr<Event> Create(const Context& context);

  absl::Status Record(StreamHandle stream) const {
    return context().Call(&Driver::cuEventRecord, handle_.get(), stream);
  }

  // Makes the stream's later work wait for the event. The caller does not wait.
  absl::Status Precede(StreamHandle stream) const {
    return context().Call(&Driver::cuStreamWaitEvent, stream, handle_.get(), 0);
  }

  // Sleeps until the event is reached.
  absl::Status Wait() const { return context().Call(&Driver::cuEventSynchronize, handle_.get()); }

  // False too once the GPU has failed, since it then runs nothing more.
  bool IsPending() const {
    return context().Try(&Driver::cuEventQuery, handle_.get()) == kErrorNotReady;
  }

 private:
  struct Destroy {
    const Context* context;
    void operator()(EventHandle handle) const { context->Try(&Driver::cuEventDestroy_v2, handle); }
  };

  Event(const Context& context, EventHandle handle) : handle_(handle, {&context}) {}

  const Context& context() const { return *handle_.get_deleter().context; }

  std::unique_ptr<CUevent_st, Destroy> handle_;
};

}  // namespace calibrant::cuda
