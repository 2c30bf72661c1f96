#include "common/files/gzip.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <vector>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

using GzipFile = std::unique_ptr<gzFile_s, int (*)(gzFile)>;

absl::StatusOr<GzipFile> OpenStream(const std::string& path) {
  if (GzipFile file(gzopen(path.c_str(), "rbe"), gzclose); file) return file;
  return absl::ErrnoToStatus(errno, "cannot open it");
}

// Going back means unpacking from the start. Quantizing reads each tensor twice, so there are two
// streams, and each read takes the nearest one behind it. Thread-safe.
class GzipReader {
 public:
  explicit GzipReader(std::string path) : path_(std::move(path)) {}

  absl::Status Read(int64_t offset, std::span<std::byte> out) {
    const std::lock_guard lock(mu_);
    GzipFile& stream = *std::ranges::min_element(streams_, {}, [&](const GzipFile& each) {
      const int64_t position = each ? gztell(each.get()) : 0;
      return position <= offset ? offset - position : offset + position;
    });
    if (!stream) {
      ASSIGN_OR_RETURN(stream, OpenStream(path_));
    }
    if (gzseek(stream.get(), offset, SEEK_SET) != offset ||
        gzfread(out.data(), 1, out.size(), stream.get()) != out.size()) {
      return DataLoss("it changed while it was being read");
    }
    return absl::OkStatus();
  }

 private:
  const std::string path_;
  std::mutex mu_;
  std::array<GzipFile, 2> streams_ = {GzipFile(nullptr, gzclose), GzipFile(nullptr, gzclose)};
};

}  // namespace

absl::StatusOr<Bytes> OpenGzip(const std::string& path, int64_t packed_size,
                               const OnProgress& on_progress) {
  ASSIGN_OR_RETURN(const GzipFile stream, OpenStream(path));
  std::vector<char> block(1 << 18);
  while (gzfread(block.data(), 1, block.size(), stream.get()) > 0)
    on_progress(gzoffset(stream.get()), packed_size);
  int code = Z_OK;
  gzerror(stream.get(), &code);
  if (code == Z_BUF_ERROR) return DataLoss("it is cut short");
  if (code != Z_OK) return DataLoss("it is damaged: gzip finds a {}", zError(code));
  return Bytes{gztell(stream.get()),
               std::bind_front(&GzipReader::Read, std::make_shared<GzipReader>(path))};
}

}  // namespace calibrant
