// The .safetensors format: a length, a JSON header, and the tensors' bytes.
#pragma once

#include <vector>

#include "common/files/file.h"
#include "common/files/tensor_file.h"

namespace calibrant {

// `bytes` holds 8 or more. The tensors come in the order of their data.
absl::StatusOr<std::vector<FileTensor>> ReadSafetensors(const Bytes& bytes);

}  // namespace calibrant
