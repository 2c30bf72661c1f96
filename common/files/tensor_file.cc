#include "common/files/tensor_file.h"

#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/files/checkpoint.h"
#include "common/files/gzip.h"
#include "common/files/npy.h"
#include "common/files/npz.h"
#include "common/files/safetensors.h"
#include "common/files/text.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

using std::string_view_literals::operator""sv;

// How the files begin that are not read here.
constexpr std::pair<std::string_view, std::string_view> kPythonFormats[] = {
    {"PAR1\x15", "a Parquet file"},
    {"ARROW1", "an Arrow file"},
    {"\xFF\xFF\xFF\xFF", "an Arrow stream"},
    {"\x80\x02\x8A\x0A", "a PyTorch file"}};
constexpr std::pair<std::string_view, std::string_view> kOtherCompressions[] = {
    {"BZh91AY", "bzip2"}, {"\xFD\x37zXZ", "xz"}, {"\x28\xB5\x2F\xFD", "zstd"}};

absl::StatusOr<TensorFile> OpenAnyFormat(const std::string& path, const TextOptions& options,
                                         const OnProgress& on_progress) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    return ReadShardFolder(path);
  ASSIGN_OR_RETURN(Bytes bytes, OpenFile(path));
  ASSIGN_OR_RETURN(std::string start, bytes.Peek(0, 9));
  if (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06"))
    return ReadNpz(path, on_progress);
  if (start.starts_with(kGzipMagic)) {
    ASSIGN_OR_RETURN(bytes, OpenGzip(path, bytes.size, on_progress));
    ASSIGN_OR_RETURN(start, bytes.Peek(0, 9));
    if (start.starts_with("PK\x03\x04"))
      return InvalidArgument("it is a zip archive inside gzip; unpack it first");
  }
  if (bytes.size == 0) return InvalidArgument("it is empty");
  if (start.starts_with(kNpyMagic)) {
    ASSIGN_OR_RETURN(FileTensor tensor, ReadNpy(bytes));
    return TensorFile{{std::move(tensor)}};
  }
  if (start.ends_with("\0\0\0{"sv) && start.size() == 9) return ReadSafetensors(bytes);
  for (const auto& [magic, what] : kPythonFormats) {
    if (start.starts_with(magic)) return NeedsPython(what);
  }
  for (const auto& [magic, tool] : kOtherCompressions) {
    if (start.starts_with(magic))
      return InvalidArgument("it is compressed with {}; unpack it, or use gzip", tool);
  }
  if (start == "version h") return InvalidArgument("it is a pointer of Git LFS; run git lfs pull");
  if (start.starts_with('{')) return ReadShardIndex(path);

  const std::string extension =
      absl::AsciiStrToLower(std::filesystem::path(path).extension().string());
  if (extension == ".npy" || extension == ".npz" || extension == ".safetensors") {
    return InvalidArgument(
        "it does not begin as a {} file does: it is cut short, or of another format", extension);
  }
  return ReadText(bytes, options, on_progress);
}

}  // namespace

absl::Status TensorFile::Add(std::string_view key, absl::StatusOr<FileTensor> tensor) {
  if (!keys.emplace(KeyOf(key)).second)
    return InvalidArgument("two of its tensors are both named {}", Printable(KeyOf(key)));
  if (absl::IsUnimplemented(tensor.status())) {
    passed_over.emplace_back(MessageOf(tensor.status()));
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(tensor.status());
  tensors.emplace_back(*std::move(tensor)).key = key;
  return absl::OkStatus();
}

ColumnChoice ColumnChoice::Of(const std::string& text) {
  const std::vector<std::string> ends = absl::StrSplit(text, absl::MaxSplits('-', 1));
  ColumnChoice choice = {text};
  const bool is_range = absl::SimpleAtoi(ends.front(), &choice.first) &&
                        absl::SimpleAtoi(ends.back(), &choice.last) && choice.first <= choice.last;
  return is_range ? choice : ColumnChoice{text};
}

absl::Status CheckFileShape(const Shape& shape) {
  absl::Status status = ValidateShape(shape);
  return shape.size() > kMaxRank ? Unimplemented("{}", MessageOf(status)) : status;
}

absl::Status NeedsPython(std::string_view what) {
  return InvalidArgument("it is {}; read it with: python -m calibrant observe NAME FILE", what);
}

absl::StatusOr<TensorFile> OpenTensorFile(const std::string& path, const TextOptions& text_options,
                                          const OnProgress& on_progress) {
  const std::string label = Printable(path);
  ASSIGN_OR_RETURN(TensorFile file,
                   Annotate(OpenAnyFormat(path, text_options, on_progress), label));
  if (file.tensors.empty()) {
    return InvalidArgument("{}: it holds no tensors{}", label,
                           file.passed_over.empty() ? "" : "; " + file.passed_over[0]);
  }
  for (FileTensor& tensor : file.tensors) {
    tensor.source.read = [read = std::move(tensor.source.read), label](int64_t offset,
                                                                       std::span<std::byte> out) {
      return Annotate(read(offset, out), label);
    };
  }
  return file;
}

}  // namespace calibrant
