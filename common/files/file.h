// Files that are read and written at offsets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace calibrant {

// Told how far the check of a file has come, in bytes.
using OnProgress = std::function<void(int64_t done, int64_t total)>;

// Bytes from somewhere: a file, or a member of an archive. Copies share it.
struct Bytes {
  int64_t size = 0;

  // Fills all of `out`, or fails.
  std::function<absl::Status(int64_t offset, std::span<std::byte> out)> read;

  // Up to `count` bytes from `offset` on.
  absl::StatusOr<std::string> Peek(int64_t offset, int64_t count) const;

  // The same, without the first `count` bytes.
  Bytes Skip(int64_t count) const;

  // The same, telling `on_progress` of each read.
  Bytes Reporting(OnProgress on_progress) const;
};

// The errors of this file's functions do not name the path.
absl::StatusOr<Bytes> OpenFile(const std::string& path);

// A file without a name in $TMPDIR or /tmp, which is written once and then read.
class ScratchFile {
 public:
  static absl::StatusOr<ScratchFile> Create();

  absl::Status Append(std::span<const std::byte> data);

  // The file is gone once these are.
  absl::StatusOr<Bytes> Finish();

 private:
  explicit ScratchFile(std::FILE* file) : file_(file, std::fclose) {}

  std::shared_ptr<std::FILE> file_;
};

// A file that takes its name only once it is whole. Until then it lies beside
// it, and is removed if it is not committed.
class OutputFile {
 public:
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path);

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  absl::Status Write(int64_t offset, std::span<const std::byte> data) const;
  absl::Status Commit();

  const std::string& temporary_path() const { return temporary_path_; }

 private:
  OutputFile() = default;

  std::string path_;
  std::string temporary_path_;
  int descriptor_ = -1;
};

}  // namespace calibrant
