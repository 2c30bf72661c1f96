// Running one block of a kernel on the CPU.
#pragma once

#include <functional>

namespace stand_in {

// The calling thread's number in its block.
inline thread_local unsigned thread_index = 0;

// Runs `body` as each of a block's threads, and returns when all are done. One block at a time.
void RunBlock(const std::function<void()>& body);

// Waits for all the threads of the block.
void AwaitBlock();

}  // namespace stand_in
