#include "common/files/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/files/fp8.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

struct Entry {
  int64_t begin;
  int64_t end;
  std::string key;
  absl::StatusOr<FileTensor> tensor;
};

absl::StatusOr<std::vector<int64_t>> SizesAt(const Json& entry, const char* key) {
  const auto is_size = [](const Json& each) {
    return each.is_number_unsigned() && each.get<int64_t>() >= 0;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    return InvalidArgument("its {} is not a list of sizes", key);
  }
  return list->get<std::vector<int64_t>>();
}

// `data` is the tensor's own.
absl::StatusOr<FileTensor> ReadTensor(const Json& entry, const Bytes& data) {
  ASSIGN_OR_RETURN(const Shape shape, SizesAt(entry, "shape"));
  RETURN_IF_ERROR(CheckFileShape(shape));
  const auto name = entry.find("dtype");
  if (name == entry.end() || !name->is_string()) return InvalidArgument("it has no dtype");
  const auto& text = name->get_ref<const std::string&>();
  const auto* type =
      std::ranges::find_if(kSafetensorsTypes, [&](const auto& each) { return each.first == text; });
  const Fp8Type* fp8 = FindFp8Type(text);
  if (type == std::end(kSafetensorsTypes) && fp8 == nullptr)
    return Unimplemented("its type {} is not a real number of 1 to 8 bytes", Printable(text, 40));
  const int64_t needed = ElementCount(shape) * (fp8 != nullptr ? 1 : SizeOf(type->second));
  if (data.size != needed) {
    return InvalidArgument("shape {} of {} needs {} bytes, but its data_offsets span {}",
                           ToString(shape), text, needed, data.size);
  }
  return FileTensor{.source = fp8 != nullptr ? WidenedToBFloat16(*fp8, shape, data)
                                             : TensorSource{type->second, shape, data.read}};
}

absl::StatusOr<Entry> ReadEntry(const std::string& key, const Json& entry, const Bytes& data) {
  ASSIGN_OR_RETURN(const auto offsets, SizesAt(entry, "data_offsets"));
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    return InvalidArgument("its data_offsets {} are not a valid start and end; the file is damaged",
                           ToString(offsets));
  if (offsets[1] > data.size) {
    return DataLoss("the file is cut short: its data ends at byte {} of {}", offsets[1], data.size);
  }
  const Bytes own = {offsets[1] - offsets[0], data.Skip(offsets[0]).read};
  return Entry{offsets[0], offsets[1], key, Annotate(ReadTensor(entry, own), TensorLabel(key))};
}

}  // namespace

absl::StatusOr<TensorFile> ReadSafetensors(const Bytes& bytes) {
  if (bytes.size < 8) return DataLoss("it is cut short in its header");
  int64_t length = 0;
  RETURN_IF_ERROR(bytes.read(0, std::as_writable_bytes(std::span(&length, 1))));
  if (length < 0 || length > kMaxHeaderBytes)
    return InvalidArgument("its header's length is damaged");
  if (8 + length > bytes.size) return DataLoss("it is cut short in its header");
  ASSIGN_OR_RETURN(const std::string text, bytes.Peek(8, length));
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return InvalidArgument("its header is not a JSON object");

  const Bytes data = bytes.Skip(8 + length);
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    ASSIGN_OR_RETURN(entries.emplace_back(),
                     Annotate(ReadEntry(item.key(), item.value(), data), TensorLabel(item.key())));
  }
  std::ranges::stable_sort(entries, {},
                           [](const Entry& entry) { return std::pair(entry.begin, entry.end); });

  TensorFile file;
  int64_t covered = 0;
  for (Entry& entry : entries) {
    if (std::exchange(covered, entry.end) != entry.begin) {
      return InvalidArgument("{} overlaps another, or follows a gap", TensorLabel(entry.key));
    }
    RETURN_IF_ERROR(file.Add(entry.key, std::move(entry.tensor)));
  }
  if (covered != data.size)
    return InvalidArgument("{} bytes follow its last tensor", data.size - covered);
  return file;
}

}  // namespace calibrant
