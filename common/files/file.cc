#include "common/files/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWriteScratch = "write its scratch file in $TMPDIR or /tmp";

absl::Status LastError(std::string_view action) {
  const int error = errno;
  return {absl::ErrnoToStatusCode(error),
          fmt::format("cannot {}: {}", action, std::generic_category().message(error))};
}

// A path that does not exist passes: opening it says more.
absl::Status CheckRegular(const std::string& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (!fs::exists(status) || fs::is_regular_file(status)) return absl::OkStatus();
  return InvalidArgument("it is {}, not a file",
                         fs::is_directory(status) ? "a directory" : "a pipe or a device");
}

Bytes BytesOfFile(const std::shared_ptr<std::FILE>& file) {
  return Bytes{lseek(fileno(file.get()), 0, SEEK_END),
               [file](int64_t offset, std::span<std::byte> out) {
                 while (!out.empty()) {
                   const ssize_t count = pread(fileno(file.get()), out.data(), out.size(), offset);
                   if (count < 0) return LastError("read it");
                   if (count == 0) return DataLoss("it was cut short while it was being read");
                   out = out.subspan(count);
                   offset += count;
                 }
                 return absl::OkStatus();
               }};
}

}  // namespace

absl::StatusOr<std::string> Bytes::Peek(int64_t offset, int64_t count) const {
  std::string text(std::clamp<int64_t>(size - offset, 0, count), '\0');
  RETURN_IF_ERROR(read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

Bytes Bytes::Skip(int64_t count) const {
  return {size - count, [read = read, count](int64_t offset, std::span<std::byte> out) {
            return read(count + offset, out);
          }};
}

Bytes Bytes::Reporting(OnProgress on_progress) const {
  return {size, [*this, report = std::move(on_progress)](int64_t offset, std::span<std::byte> out) {
            report(offset, size);
            return read(offset, out);
          }};
}

absl::StatusOr<Bytes> OpenFile(const std::string& path) {
  RETURN_IF_ERROR(CheckRegular(path));
  std::FILE* opened = std::fopen(path.c_str(), "rbe");
  if (opened == nullptr) return LastError("open it");
  return BytesOfFile({opened, std::fclose});
}

absl::StatusOr<ScratchFile> ScratchFile::Create() {
  std::error_code error;
  std::string path = fs::temp_directory_path(error) / "calibrant-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) return LastError("make a scratch file for it in $TMPDIR or /tmp");
  unlink(path.c_str());
  std::FILE* file = fdopen(descriptor, "w+b");
  if (file == nullptr) return LastError("open its scratch file");
  return ScratchFile(file);
}

absl::Status ScratchFile::Append(std::span<const std::byte> data) {
  if (data.empty() || std::fwrite(data.data(), data.size(), 1, file_.get()) == 1)
    return absl::OkStatus();
  return LastError(kWriteScratch);
}

absl::StatusOr<Bytes> ScratchFile::Finish() {
  if (std::fflush(file_.get()) != 0) return LastError(kWriteScratch);
  return BytesOfFile(file_);
}

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(const std::string& path) {
  RETURN_IF_ERROR(CheckRegular(path));
  std::unique_ptr<OutputFile> file(new OutputFile);
  std::error_code error;
  file->path_ = fs::weakly_canonical(path, error);  // Write through a link, not over it.
  if (error) file->path_ = path;
  file->temporary_path_ = fmt::format("{}.{:08x}.partial", file->path_, std::random_device()());
  file->descriptor_ =
      open(file->temporary_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file->descriptor_ < 0) return LastError("create it");
  return file;
}

OutputFile::~OutputFile() {
  if (descriptor_ < 0) return;
  close(descriptor_);
  unlink(temporary_path_.c_str());
}

absl::Status OutputFile::Write(int64_t offset, std::span<const std::byte> data) const {
  while (!data.empty()) {
    const ssize_t count = pwrite(descriptor_, data.data(), data.size(), offset);
    if (count < 0) return LastError("write it");
    data = data.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Commit() {
  if (fsync(descriptor_) != 0) return LastError("write it");
  return std::rename(temporary_path_.c_str(), path_.c_str()) == 0 ? absl::OkStatus()
                                                                  : LastError("replace it");
}

}  // namespace calibrant
