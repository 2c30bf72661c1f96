// NumPy's .npz format: a zip archive of .npy files.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "common/files/file.h"
#include "common/files/tensor_file.h"

namespace calibrant {

// Reads every member through once, to check its checksum.
absl::StatusOr<TensorFile> ReadNpz(const std::string& path, const OnProgress& on_progress);

// Writes an archive from pairs of a key and the path of a .npy file.
absl::Status WriteNpz(const std::string& path,
                      const std::vector<std::pair<std::string, std::string>>& members);

}  // namespace calibrant
