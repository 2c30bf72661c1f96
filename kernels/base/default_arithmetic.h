// Floating-point modes around work that runs on a caller's thread.
#pragma once

#include <cfenv>

namespace calibrant {

// A caller's thread may flush subnormals to zero, or round otherwise, and the kernels must not.
// While one of these lives, the thread has the default modes.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultArithmetic() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_;
};

}  // namespace calibrant
