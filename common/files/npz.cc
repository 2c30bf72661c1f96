#include "common/files/npz.h"

#include <zip.h>

#include <algorithm>
#include <memory>

#include "common/files/npy.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr std::string_view kSuffix = ".npy";

absl::StatusOr<zip_t*> OpenArchive(const std::string& path, int flags) {
  int code = 0;
  if (zip_t* archive = zip_open(path.c_str(), flags, &code)) return archive;
  if (code == ZIP_ER_NOZIP) return DataLoss("it is cut short: the archive's index is missing");
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  absl::Status status = DataLoss("cannot open the archive: {}", zip_error_strerror(&error));
  zip_error_fini(&error);
  return status;
}

// Compressed data can only be read forwards, so going back starts again.
class MemberReader {
 public:
  MemberReader(std::shared_ptr<zip_t> archive, int64_t index, int64_t size)
      : archive_(std::move(archive)), index_(index), size_(size) {}

  absl::Status Read(int64_t offset, std::span<std::byte> out) {
    if (file_ == nullptr || offset < position_) {
      file_.reset(zip_fopen_index(archive_.get(), index_, 0));
      position_ = 0;
      if (file_ == nullptr)
        return InvalidArgument("cannot unpack it: {}", zip_strerror(archive_.get()));
    }
    std::vector<std::byte> skipped(std::min<int64_t>(offset - position_, 1 << 16));
    while (position_ < offset) {
      RETURN_IF_ERROR(
          Take(std::span(skipped).first(std::min(std::ssize(skipped), offset - position_))));
    }
    RETURN_IF_ERROR(Take(out));
    if (position_ < size_) return absl::OkStatus();
    // libzip compares the checksum when asked for more than there is.
    char extra = 0;
    absl::Status status = zip_fread(file_.get(), &extra, 1) == 0 ? absl::OkStatus() : Damaged();
    file_.reset();
    return status;
  }

 private:
  absl::Status Take(std::span<std::byte> out) {
    if (!out.empty() && zip_fread(file_.get(), out.data(), out.size()) != std::ssize(out))
      return Damaged();
    position_ += std::ssize(out);
    return absl::OkStatus();
  }

  absl::Status Damaged() const {
    return DataLoss("it is damaged: {}", zip_file_strerror(file_.get()));
  }

  std::shared_ptr<zip_t> archive_;
  int64_t index_;
  int64_t size_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_{nullptr, zip_fclose};
  int64_t position_ = 0;
};

absl::StatusOr<FileTensor> ReadMember(const std::shared_ptr<zip_t>& archive,
                                      const zip_stat_t& member, const OnProgress& on_progress) {
  const auto size = static_cast<int64_t>(member.size);
  if (size < 0) return DataLoss("its size is damaged");
  const auto reader = std::make_shared<MemberReader>(archive, member.index, size);
  absl::StatusOr<FileTensor> tensor = ReadNpy({size, std::bind_front(&MemberReader::Read, reader)});
  // Only the checksum tells a damaged header from one of another type.
  if (!absl::IsUnimplemented(tensor.status())) RETURN_IF_ERROR(tensor.status());
  for (int64_t done = 0; done < size;) {
    done = std::min(done + (1 << 20), size);
    RETURN_IF_ERROR(reader->Read(done, {}));
    on_progress(done, size);
  }
  return tensor;
}

}  // namespace

absl::StatusOr<TensorFile> ReadNpz(const std::string& path, const OnProgress& on_progress) {
  ASSIGN_OR_RETURN(zip_t* const opened, OpenArchive(path, ZIP_RDONLY));
  const std::shared_ptr<zip_t> archive(opened, zip_discard);
  if (zip_name_locate(opened, "data.pkl", ZIP_FL_NODIR) >= 0) return NeedsPython("a PyTorch file");
  if (zip_name_locate(opened, "xl/workbook.xml", 0) >= 0)
    return InvalidArgument("it is a spreadsheet; save it as CSV");
  TensorFile file;
  for (int64_t i = 0; i < zip_get_num_entries(opened, 0); ++i) {
    zip_stat_t member;
    if (zip_stat_index(opened, i, 0, &member) != 0)
      return DataLoss("it is damaged: {}", zip_strerror(opened));
    std::string_view key = member.name;
    if (key.ends_with('/') || key.starts_with("__MACOSX/")) continue;  // Left by zip tools.
    if (key.ends_with(kSuffix)) key.remove_suffix(kSuffix.size());
    RETURN_IF_ERROR(file.Add(
        key, Annotate(ReadMember(archive, member, on_progress), "member " + Printable(key))));
  }
  return file;
}

absl::Status WriteNpz(const std::string& path,
                      const std::vector<std::pair<std::string, std::string>>& members) {
  ASSIGN_OR_RETURN(zip_t* const archive, OpenArchive(path, ZIP_CREATE | ZIP_TRUNCATE));
  const bool added = std::ranges::all_of(members, [&](const auto& member) {
    zip_source_t* source = zip_source_file(archive, member.second.c_str(), 0, 0);
    if (source == nullptr) return false;
    const int64_t index = zip_file_add(archive, (member.first + std::string(kSuffix)).c_str(),
                                       source, ZIP_FL_ENC_UTF_8);
    if (index < 0) zip_source_free(source);
    return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0;
  });
  if (added && zip_close(archive) == 0) return absl::OkStatus();
  absl::Status status = Unavailable("cannot write it: {}", zip_strerror(archive));
  zip_discard(archive);
  return status;
}

}  // namespace calibrant
