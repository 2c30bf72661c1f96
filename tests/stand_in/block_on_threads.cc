// Each thread of a block is a thread of the operating system. That is slow, but ThreadSanitizer
// then sees a missing barrier or an update that should be atomic.
#include <barrier>
#include <thread>
#include <vector>

#include "kernels/cuda/device/arguments.h"
#include "tests/stand_in/block.h"

namespace stand_in {
namespace {

using calibrant::cuda::kBlockThreads;

std::barrier<> barrier(kBlockThreads);

}  // namespace

void RunBlock(const std::function<void()>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(kBlockThreads);
  for (unsigned i = 0; i < kBlockThreads; ++i) {
    threads.emplace_back([&, i] {
      thread_index = i;
      body();
    });
  }
}

void AwaitBlock() { barrier.arrive_and_wait(); }

}  // namespace stand_in
