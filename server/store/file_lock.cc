#include "server/store/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "kernels/base/status.h"

namespace calibrant {

absl::StatusOr<FileLock> FileLock::Acquire(const std::string& path) {
  std::error_code ignored;  // Opening the file then fails, with the cause.
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  FileLock lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644));
  if (lock.descriptor_ < 0) return absl::ErrnoToStatus(errno, "cannot open it");
  if (flock(lock.descriptor_, LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno == EWOULDBLOCK)
    return Unavailable("another server is using it; stop that server, or pass another --store");
  return absl::ErrnoToStatus(errno, "cannot lock it");
}

FileLock::~FileLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace calibrant
