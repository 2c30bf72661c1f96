// One GPU: the layer through which the server and both SDKs launch kernels.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/cuda/context.h"
#include "kernels/cuda/memory_pool.h"

namespace calibrant::cuda {

// An entry of device/kernel_list.h, loaded on a GPU.
struct Kernel {
  KernelHandle handle = nullptr;
  int64_t resident_blocks = 0;  // How many of its blocks the GPU runs at once.

  // The blocks for a kernel that loops over `tasks`, each of which is a block's work.
  int64_t AtOnce(int64_t tasks) const { return tasks < resident_blocks ? tasks : resident_blocks; }
};

// There is one for each GPU in use, and it lasts as long as the process. Thread-safe.
class Gpu {
 public:
  // Unavailable, with the reason, if there is no driver or no such GPU.
  static absl::StatusOr<Gpu*> Open(int ordinal);

  // The GPU in whose memory `data` lies, or null if that is host memory.
  static absl::StatusOr<Gpu*> Holding(const void* data);

  int ordinal() const { return ordinal_; }
  const std::string& model() const { return model_; }
  const Context& context() const { return context_; }
  MemoryPool& memory() { return memory_; }

  // For work that belongs on no stream of the program's.
  StreamHandle side_stream() const { return side_stream_->get(); }

  // Loads all the kernels at the first call. Unavailable if this build has none, or none that the
  // driver can run. After ResourceExhausted the next call tries again.
  absl::StatusOr<Kernel> FindKernel(std::string_view name);

  // The kernel must take an `Arguments`.
  template <typename Arguments>
  absl::Status Launch(const Kernel& kernel, int64_t blocks, StreamHandle stream,
                      Arguments arguments) {
    return LaunchWith(kernel, blocks, stream, &arguments);
  }

  // Keeps `owned` until `event` is reached, and a later call of ReleaseFinished sees that.
  void KeepUntil(Event event, std::shared_ptr<const void> owned);

  // Keeps `owned` likewise, until the stream has done its work so far.
  void KeepUntilDone(StreamHandle stream, std::shared_ptr<const void> owned);

  void KeepForGood(std::shared_ptr<const void> owned);

  // Destructors run on the calling thread, and under no lock.
  void ReleaseFinished();

 private:
  using Kernels = std::map<std::string, Kernel, std::less<>>;

  struct Kept {
    Event event;
    std::shared_ptr<const void> owned;
  };

  Gpu(const Driver& driver, ContextHandle context, int64_t memory_limit_bytes)
      : context_(driver, context), memory_(context_, memory_limit_bytes) {}

  static absl::StatusOr<std::unique_ptr<Gpu>> Create(const Driver& driver, int ordinal);
  absl::StatusOr<Kernels> LoadKernels() const;
  absl::Status LaunchWith(const Kernel& kernel, int64_t blocks, StreamHandle stream,
                          void* arguments) const;

  const Context context_;
  MemoryPool memory_;
  int ordinal_ = 0;
  int multiprocessors_ = 0;
  std::string model_;
  std::optional<Stream> side_stream_;

  std::mutex kernels_mu_;
  std::optional<absl::StatusOr<Kernels>> kernels_;  // None until they load, or fail to for good.

  std::mutex kept_mu_;
  std::list<Kept> kept_;  // Oldest first.
  std::vector<std::shared_ptr<const void>> kept_for_good_;
};

}  // namespace calibrant::cuda
