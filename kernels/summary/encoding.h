// The encoding of summaries. Version 1 is for the wire, and version 2 for the store and for trials.
// Both are checksummed; docs/formats.md gives the bytes.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/summary/digest.h"
#include "kernels/summary/summary.h"

namespace calibrant {

inline constexpr int64_t kAnySize = std::numeric_limits<int64_t>::max();

// A block ends with the channel that takes it past this size.
inline constexpr size_t kSummaryBlockBytes = 1 << 20;

// In version 1, which every release reads, or with trials as one block of version 2. Equal values
// give equal bytes.
std::string Encode(const Summary& summary);

// In version 2, as blocks of adjacent channels. Each block decodes on its own, and the whole is
// their channels, their histograms and their trials in order. An error of `sink` ends the work.
using BlockSink = std::function<absl::Status(std::string block)>;
absl::Status EncodeBlocks(const Summary& summary, const BlockSink& sink);
absl::Status EncodeBlocks(const Digest& digest, const BlockSink& sink);

// These read either version, and are safe on any input. Damage gives DataLoss, and a newer version
// Unimplemented. A summary can take hundreds of times its encoded size: past `max_bytes` of memory
// it is ResourceExhausted.
absl::StatusOr<Summary> DecodeSummary(std::string_view bytes, int64_t max_bytes = kAnySize);
absl::StatusOr<Digest> DecodeDigest(std::string_view bytes, int64_t max_bytes = kAnySize);

// The counts of an encoded Summary or Digest. It skips the histograms.
absl::StatusOr<Counts> DecodeCounts(std::string_view bytes);

// Appends a checksum to `bytes`, and takes it off again. None means that it does not match.
std::string WithChecksum(std::string bytes);
std::optional<std::string_view> WithoutChecksum(std::string_view bytes);

}  // namespace calibrant
