// Files that are compressed with gzip.
#pragma once

#include <string>
#include <string_view>

#include "common/files/file.h"

namespace calibrant {

inline constexpr std::string_view kGzipMagic = "\x1F\x8B\x08";

// The file's unpacked bytes. It reads them through once, for their size and their checksum. They
// are never stored, so reading is quick only while it goes forwards.
absl::StatusOr<Bytes> OpenGzip(const std::string& path, int64_t packed_size,
                               const OnProgress& on_progress);

}  // namespace calibrant
