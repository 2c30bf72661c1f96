#include "common/files/tensor_file.h"

#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/files/file.h"
#include "common/files/npy.h"
#include "common/files/npz.h"
#include "common/files/safetensors.h"
#include "common/files/text.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

absl::StatusOr<std::vector<FileTensor>> AsList(absl::StatusOr<FileTensor> tensor) {
  if (!tensor.ok()) return tensor.status();
  return std::vector{*std::move(tensor)};
}

absl::StatusOr<std::vector<FileTensor>> OpenAnyFormat(const std::string& path,
                                                      const TextOptions& options,
                                                      const OnProgress& on_progress) {
  ASSIGN_OR_RETURN(const Bytes bytes, OpenFile(path));
  if (bytes.size == 0) return InvalidArgument("it is empty");
  ASSIGN_OR_RETURN(const std::string start, bytes.Peek(0, 9));
  if (start.starts_with(kNpyMagic)) return AsList(ReadNpy(bytes));
  if (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06"))
    return ReadNpz(path, on_progress);
  if (start.ends_with(std::string_view("\0\0\0{", 4)) && start.size() == 9)
    return ReadSafetensors(bytes);
  if (start.starts_with("\x1F\x8B"))
    return InvalidArgument("it is compressed with gzip; unpack it first");

  const std::string extension =
      absl::AsciiStrToLower(std::filesystem::path(path).extension().string());
  if (extension == ".npy" || extension == ".npz" || extension == ".safetensors") {
    return InvalidArgument(
        "it does not begin as a {} file does: it is cut short, or of another format", extension);
  }
  return AsList(ReadText(bytes, options, on_progress));
}

absl::Status CheckKeys(const std::vector<FileTensor>& tensors) {
  if (tensors.empty()) return InvalidArgument("it holds no tensors");
  std::set<std::string_view> seen;
  for (const FileTensor& tensor : tensors) {
    if (tensor.key && !seen.insert(KeyOf(*tensor.key)).second) {
      return InvalidArgument("two of its tensors are both named {}", Printable(KeyOf(*tensor.key)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<FileTensor>> OpenTensorFile(const std::string& path,
                                                       const TextOptions& text_options,
                                                       const OnProgress& on_progress) {
  const std::string label = Printable(path);
  ASSIGN_OR_RETURN(std::vector<FileTensor> tensors,
                   Annotate(OpenAnyFormat(path, text_options, on_progress), label));
  RETURN_IF_ERROR(Annotate(CheckKeys(tensors), label));
  for (FileTensor& tensor : tensors) {
    tensor.source.read = [read = std::move(tensor.source.read), label](int64_t offset,
                                                                       std::span<std::byte> out) {
      return Annotate(read(offset, out), label);
    };
  }
  return tensors;
}

}  // namespace calibrant
