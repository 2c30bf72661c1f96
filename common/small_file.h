// Certificates, keys and other files that are read whole.
#pragma once

#include <cerrno>
#include <fstream>
#include <sstream>
#include <string>

#include "kernels/base/status.h"

namespace calibrant {

// An empty file is an error, so that it is never taken for a setting that is off. Errors do not
// name the path.
inline absl::StatusOr<std::string> ReadSmallFile(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return absl::ErrnoToStatus(errno, "cannot open it");
  std::ostringstream text;
  if (!(text << file.rdbuf())) return InvalidArgument("it is empty, or is not a file");
  return text.str();
}

}  // namespace calibrant
