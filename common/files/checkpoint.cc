#include "common/files/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "common/files/safetensors.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr int64_t kMaxIndexBytes = 1 << 28;

// From each shard's name to the tensors that it must hold.
using Shards = std::map<std::string, std::vector<std::string>>;

absl::StatusOr<TensorFile> ReadShard(const std::filesystem::path& path,
                                     const std::vector<std::string>& expected) {
  ASSIGN_OR_RETURN(const Bytes bytes, OpenFile(path));
  ASSIGN_OR_RETURN(TensorFile shard, ReadSafetensors(bytes));
  for (const std::string& key : expected) {
    if (!shard.keys.contains(KeyOf(key)))
      return DataLoss("it lacks {}, which the index puts there", TensorLabel(key));
  }
  return shard;
}

absl::StatusOr<TensorFile> ReadShards(const std::filesystem::path& folder, const Shards& shards) {
  TensorFile all;
  for (const auto& [name, expected] : shards) {
    const std::string label = "shard " + Printable(name);
    if (!name.ends_with(".safetensors")) return NeedsPython("a checkpoint with a " + label);
    ASSIGN_OR_RETURN(TensorFile shard, Annotate(ReadShard(folder / name, expected), label));
    for (const FileTensor& tensor : shard.tensors)
      RETURN_IF_ERROR(Annotate(all.Add(*tensor.key, tensor), label));
    std::ranges::move(shard.passed_over, std::back_inserter(all.passed_over));
  }
  return all;
}

// Shards are named such as "model-00001-of-00003.safetensors".
absl::Status CheckComplete(const Shards& shards) {
  for (const auto& [name, expected] : shards) {
    const std::string stem = std::filesystem::path(name).stem();
    const size_t at = stem.rfind("-of-");
    int64_t count = 0;
    if (at == std::string::npos || !absl::SimpleAtoi(stem.substr(at + 4), &count)) continue;
    const std::string suffix = name.substr(at);
    const auto found =
        std::ranges::count_if(shards, [&](auto& each) { return each.first.ends_with(suffix); });
    if (found < count)
      return DataLoss("{} is one of {} shards, and it holds {}", Printable(name), count, found);
  }
  return absl::OkStatus();
}

absl::StatusOr<Shards> ShardsIn(const std::string& path) {
  ASSIGN_OR_RETURN(const Bytes bytes, OpenFile(path));
  ASSIGN_OR_RETURN(const std::string text, bytes.Peek(0, kMaxIndexBytes));
  const auto index = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object())
    return InvalidArgument(
        "it begins like JSON, but has no weight_map, so it is not the index of a sharded "
        "checkpoint");
  Shards shards;
  for (const auto& item : map->items()) {
    const std::string name = item.value().is_string() ? item.value().get<std::string>() : "";
    if (name.empty() || name.find('/') != std::string::npos)
      return InvalidArgument(
          "it puts {} in no file of its folder; each value in its weight_map must be a file name, "
          "without a directory",
          TensorLabel(item.key()));
    shards[name].push_back(item.key());
  }
  return shards;
}

}  // namespace

absl::StatusOr<TensorFile> ReadShardIndex(const std::string& path) {
  ASSIGN_OR_RETURN(const Shards shards, ShardsIn(path));
  return ReadShards(std::filesystem::path(path).parent_path(), shards);
}

absl::StatusOr<TensorFile> ReadShardFolder(const std::string& path) {
  std::set<std::string> indices;
  Shards shards;
  std::error_code error;
  for (std::filesystem::directory_iterator each(path, error), end; each != end;
       each.increment(error)) {
    const std::string name = each->path().filename();
    if (name.starts_with('.')) continue;  // Such as what macOS leaves beside each file.
    if (name.ends_with(".safetensors")) shards[name];
    if (name.ends_with(".json") && name.find(".safetensors.index.") != std::string::npos)
      indices.insert(name);
  }
  if (error) return InvalidArgument("cannot list it: {}", error.message());
  if (indices.size() > 1) {
    return InvalidArgument("it holds several checkpoints; pass one of {}",
                           Printable(fmt::to_string(fmt::join(indices, ", "))));
  }
  if (!indices.empty()) {
    const std::string& name = *indices.begin();
    ASSIGN_OR_RETURN(const Shards listed,
                     Annotate(ShardsIn(std::filesystem::path(path) / name), Printable(name)));
    ASSIGN_OR_RETURN(TensorFile file, ReadShards(path, listed));
    for (const auto& [other, expected] : shards) {
      if (!listed.contains(other))
        file.passed_over.push_back(Printable(other) + ", which is not in the index");
    }
    return file;
  }
  if (shards.empty()) {
    return InvalidArgument(
        "it is a directory without .safetensors files; python -m calibrant observe reads one of "
        "Parquet or Arrow files, and PyTorch's files one by one");
  }
  RETURN_IF_ERROR(CheckComplete(shards));
  return ReadShards(path, shards);
}

}  // namespace calibrant
