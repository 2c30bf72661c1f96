// Tables of numbers as text.
#pragma once

#include "common/files/tensor_file.h"

namespace calibrant {

// Gives float32 in a scratch file, shaped [rows, columns], or as a vector if either is 1.
absl::StatusOr<TensorFile> ReadText(const Bytes& bytes, const TextOptions& options,
                                    const OnProgress& on_progress);

}  // namespace calibrant
