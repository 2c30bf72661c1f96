// Each thread of a block is a fiber, which runs up to a barrier and then hands over to the next.
// That is quick enough for a whole network's activations.
#include <ucontext.h>

#include <array>
#include <cstddef>
#include <cstdio>
#include <cstdlib>

#include "kernels/cuda/device/arguments.h"
#include "tests/stand_in/block.h"

namespace stand_in {
namespace {

using calibrant::cuda::kBlockThreads;

struct Fiber {
  ucontext_t context;
  unsigned barriers;  // How many it has reached.
  alignas(64) std::byte stack[32 << 10];
};

std::array<Fiber, kBlockThreads> fibers;
ucontext_t caller;
const std::function<void()>* running = nullptr;
unsigned next_to_start = 0;

void RunThread() {
  const unsigned me = thread_index = next_to_start++;
  (*running)();
  if (fibers[me].barriers != fibers[0].barriers) {
    std::fputs("stand-in driver: a block's threads reached different barriers\n", stderr);
    std::abort();
  }
}

}  // namespace

void RunBlock(const std::function<void()>& body) {
  running = &body;
  next_to_start = 0;
  for (unsigned i = 0; i < kBlockThreads; ++i) {
    Fiber& fiber = fibers[i];
    if (fiber.context.uc_stack.ss_sp == nullptr) getcontext(&fiber.context);
    fiber.barriers = 0;
    fiber.context.uc_stack = {.ss_sp = fiber.stack, .ss_size = sizeof(fiber.stack)};
    fiber.context.uc_link = i + 1 < kBlockThreads ? &fibers[i + 1].context : &caller;
    makecontext(&fiber.context, RunThread, 0);
  }
  swapcontext(&caller, &fibers[0].context);
}

void AwaitBlock() {
  const unsigned me = thread_index;
  ++fibers[me].barriers;
  swapcontext(&fibers[me].context, &fibers[(me + 1) % kBlockThreads].context);
  thread_index = me;
}

}  // namespace stand_in
