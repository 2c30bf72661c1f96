// Checkpoints whose tensors lie in several .safetensors files, called shards.
#pragma once

#include <string>

#include "common/files/tensor_file.h"

namespace calibrant {

// An index is JSON, whose "weight_map" gives the shard of each tensor. The shards lie beside it.
absl::StatusOr<TensorFile> ReadShardIndex(const std::string& path);

// By the folder's index, or without one by all its .safetensors files.
absl::StatusOr<TensorFile> ReadShardFolder(const std::string& path);

}  // namespace calibrant
