// Keeps a second server away from a file.
#pragma once

#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace calibrant {

// Held until it is destroyed or the process ends, however it ends.
class FileLock {
 public:
  // Creates the file, and its directories, if they are missing.
  static absl::StatusOr<FileLock> Acquire(const std::string& path);

  FileLock(FileLock&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~FileLock();

 private:
  explicit FileLock(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
};

}  // namespace calibrant
