// The kernels that the stand-in driver can run.
#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

namespace stand_in {

struct Kernel {
  size_t argument_bytes;
  int blocks_per_multiprocessor;
  std::function<void(unsigned blocks, const void* arguments)> run;  // One launch at a time.
};

// Null if there is none of that name.
const Kernel* FindKernel(std::string_view name);

}  // namespace stand_in
