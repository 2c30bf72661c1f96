// The one encoding of summaries, for the store and the wire. It is versioned
// and checksummed; docs/formats.md gives the bytes.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/summary/digest.h"
#include "kernels/summary/summary.h"

namespace calibrant {

// Equal values give equal bytes.
std::string Encode(const Summary& summary);
std::string Encode(const Digest& digest);

// Safe on any input. Damage gives DataLoss, and a newer version Unimplemented. A summary
// can take hundreds of times its encoded size: past `max_bytes` of memory it is ResourceExhausted.
absl::StatusOr<Summary> DecodeSummary(std::string_view bytes,
                                      int64_t max_bytes = std::numeric_limits<int64_t>::max());
absl::StatusOr<Digest> DecodeDigest(std::string_view bytes);

}  // namespace calibrant
