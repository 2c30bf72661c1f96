// What one caller may read and write.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace calibrant {

// A `path` is a full name, or a scope's prefix.
class Rights {
 public:
  // For a server without tokens.
  static const Rights& All();

  // Of prefixes. What may be written may be read.
  Rights(std::string owner, std::vector<std::string> read, std::vector<std::string> write);

  bool CanRead(std::string_view path) const;
  bool CanWrite(std::string_view path) const;

  // PermissionDenied, whether or not the path exists. The error does not name it.
  absl::Status CheckRead(std::string_view path) const;
  absl::Status CheckWrite(std::string_view path) const;

  // The prefixes of all that may be read under `prefix`, in byte order. None holds another.
  std::vector<std::string> ReadableIn(const std::string& prefix) const;

  // Sets the ids that this caller chooses apart from those of other callers.
  std::string Own(const std::string& id) const;

 private:
  std::string owner_;
  std::vector<std::string> read_;  // Sorted.
  std::vector<std::string> write_;
};

}  // namespace calibrant
