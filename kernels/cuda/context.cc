#include "kernels/cuda/context.h"

namespace calibrant::cuda {

absl::StatusOr<bool> Context::IsCapturing(StreamHandle stream) const {
  int capture = kNotCapturing;
  RETURN_IF_ERROR(Call(&Driver::cuStreamIsCapturing, stream, &capture));
  if (capture != kNotCapturing) return true;
  ContextHandle owner = nullptr;
  RETURN_IF_ERROR(Call(&Driver::cuStreamGetCtx, stream, &owner));
  if (owner != handle_) return InvalidArgument("its stream belongs to another GPU or CUDA context");
  return false;
}

absl::StatusOr<Stream> Stream::Create(const Context& context) {
  constexpr int kUrgent = -100;  // The driver takes its nearest priority.
  StreamHandle handle = nullptr;
  RETURN_IF_ERROR(
      context.Call(&Driver::cuStreamCreateWithPriority, &handle, kNonBlockingStream, kUrgent));
  return Stream(context, handle);
}

absl::StatusOr<Event> Event::Create(const Context& context) {
  EventHandle handle = nullptr;
  RETURN_IF_ERROR(context.Call(&Driver::cuEventCreate, &handle, kBlockingEvent | kUntimedEvent));
  return Event(context, handle);
}

}  // namespace calibrant::cuda
