// The ways between host memory and a GPU.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "kernels/cuda/gpu.h"

namespace calibrant::cuda {

// A stream with its own pinned and device memory. While one lane's kernel runs, another lane
// uploads, and the host fills a third.
struct Lane {
  // Each buffer has two halves: one for values, and one for their mask or upstream gradient.
  static constexpr int64_t kHalfBytes = 1 << 20;

  Gpu& gpu;
  Stream stream;
  Event idle;
  Buffer pinned;
  Buffer device;

  // Queues a copy from the pinned buffer at `offset` to the GPU.
  absl::Status Upload(int64_t offset, void* to, int64_t bytes) const;
  // Queues a copy from the GPU to the start of the pinned buffer.
  absl::Status Download(const void* from, int64_t bytes) const;
};

// A fixed set of lanes, which threads take in turn. Thread-safe.
class Lanes {
 public:
  // Queues the work for piece `index` on a lane that is idle.
  using Start = std::function<absl::Status(int64_t index, const Lane& lane)>;
  // Takes the results of that work out of the lane's pinned buffer.
  using Finish = std::function<void(int64_t index, const Lane& lane)>;

  static absl::StatusOr<std::unique_ptr<Lanes>> Create(Gpu& gpu, int count);
  ~Lanes();

  // Starts `count` pieces in order, and does not wait for the last ones to be done.
  absl::Status Send(int64_t count, const Start& start);

  // Starts `count` pieces in order and finishes each, with several under way at a time. When it
  // returns, even with an error, none of their work is still running.
  absl::Status RoundTrip(int64_t count, const Start& start, const Finish& finish);

 private:
  struct GiveBack {
    Lanes* lanes;
    void operator()(Lane* lane) const;
  };
  using Taken = std::unique_ptr<Lane, GiveBack>;

  Lanes() = default;

  // The lane that has been free for longest. Null if none is free and the caller may not wait.
  Taken Take(bool may_wait);

  std::deque<Lane> all_;
  std::mutex mu_;
  std::condition_variable given_back_;
  std::deque<Lane*> free_;  // Their last work may still be running.
};

}  // namespace calibrant::cuda
