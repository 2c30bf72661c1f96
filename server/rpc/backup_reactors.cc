#include "server/rpc/backup_reactors.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <utility>

#include "server/rpc/call_reactors.h"

namespace calibrant {
namespace {

// In $TMPDIR, and for its owner alone.
class TemporaryFile {
 public:
  TemporaryFile() = default;
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { unlink(path_.c_str()); }

  absl::Status Create() {
    std::error_code error;
    std::string path = std::filesystem::temp_directory_path(error) / "calibrant-XXXXXX";
    const int descriptor = error ? -1 : mkstemp(path.data());
    if (descriptor < 0) return Fault();
    close(descriptor);
    path_ = std::move(path);
    stream_.open(path_, std::ios::in | std::ios::out | std::ios::binary);
    return stream_ ? absl::OkStatus() : Fault();
  }

  // Empty at the end.
  absl::Status ReadChunk(std::string& data) {
    data.resize(kChunkBytes);
    data.resize(stream_.read(data.data(), kChunkBytes).gcount());
    return stream_.bad() ? Fault() : absl::OkStatus();
  }

  absl::Status Append(const std::string& data) {
    return stream_.write(data.data(), std::ssize(data)).flush() ? absl::OkStatus() : Fault();
  }

  const std::string& path() const { return path_; }

 private:
  static absl::Status Fault() {
    return ResourceExhausted("the server cannot keep the backup in its TMPDIR: {}",
                             std::generic_category().message(errno));
  }

  std::string path_;
  std::fstream stream_;
};

class BackupReactor final : public CallReactor<grpc::ServerWriteReactor<v1::BackupResponse>> {
 public:
  BackupReactor(OpenCall call, const v1::BackupRequest* request) : CallReactor(std::move(call)) {
    OnWorker([this, request] {
      const absl::Status status = Timed([&] {
        RETURN_IF_ERROR(Authorize(*context().rights, *request));
        RETURN_IF_ERROR(file_.Create());
        return Annotate(context().core.scopes.WriteBackup(file_.path()), "backing up to TMPDIR");
      });
      status.ok() ? SendChunk() : End(status);
    });
  }

  void OnWriteDone(bool ok) override {
    ok ? OnWorker([this] { SendChunk(); }) : End(absl::CancelledError());
  }

 private:
  void SendChunk() {
    const absl::Status status = file_.ReadChunk(*reply_.mutable_data());
    status.ok() && !reply_.data().empty() ? Write(&reply_) : End(status);
  }

  TemporaryFile file_;
  v1::BackupResponse reply_;
};

class LoadReactor final : public CallReactor<grpc::ServerReadReactor<v1::LoadRequest>> {
 public:
  LoadReactor(OpenCall call, v1::LoadResponse* response)
      : CallReactor(std::move(call)), response_(*response) {
    OnWorker([this] {
      const absl::Status status = Authorize(*context().rights, request_);
      ReadOn(status.ok() ? file_.Create() : status);
    });
  }

  // A file that was cut short fails its checks.
  void OnReadDone(bool ok) override {
    OnWorker([this, ok] { ok ? ReadOn(file_.Append(request_.data())) : Conclude(); });
  }

 private:
  void ReadOn(const absl::Status& status) { status.ok() ? Read(&request_) : End(status); }

  void Conclude() {
    const auto count = Timed([&] { return context().core.scopes.LoadBackup(file_.path()); });
    if (count.ok()) response_.set_tensor_count(*count);
    End(count.status());
  }

  TemporaryFile file_;
  v1::LoadRequest request_;
  v1::LoadResponse& response_;
};

}  // namespace

grpc::ServerWriteReactor<v1::BackupResponse>* NewBackupReactor(OpenCall call,
                                                               const v1::BackupRequest* request) {
  return new BackupReactor(std::move(call), request);
}

grpc::ServerReadReactor<v1::LoadRequest>* NewLoadReactor(OpenCall call,
                                                         v1::LoadResponse* response) {
  return new LoadReactor(std::move(call), response);
}

}  // namespace calibrant
