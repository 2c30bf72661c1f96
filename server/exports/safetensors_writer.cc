#include "server/exports/safetensors_writer.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/files/safetensors.h"
#include "kernels/base/status.h"

namespace calibrant {

absl::StatusOr<std::string> SafetensorsWriter::Finish(
    const std::map<std::string, std::string>& metadata) {
  // The format allows no gaps, so wide types go first to stay aligned.
  std::ranges::stable_sort(entries_, std::greater<>(),
                           [](const Entry& entry) { return SizeOf(entry.dtype); });
  nlohmann::json header = {{"__metadata__", metadata}};
  std::string data;
  for (const Entry& entry : entries_) {
    if (header.contains(entry.key))
      return InvalidArgument("two tensors would both be written as {}", entry.key);
    const auto* type = std::ranges::find(kSafetensorsTypes, entry.dtype,
                                         [](const auto& each) { return each.second; });
    header[entry.key] = {{"dtype", type->first},
                         {"shape", entry.shape},
                         {"data_offsets", {data.size(), data.size() + entry.data.size()}}};
    data += entry.data;
  }
  std::string text = header.dump();
  text.resize(CeilDiv(std::ssize(text), 8) * 8, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text + data;
}

}  // namespace calibrant
