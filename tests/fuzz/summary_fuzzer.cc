// Any bytes as an encoded summary, with their checksum put right.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cmath>
#include <string>

#include "kernels/ranges/range.h"
#include "kernels/summary/encoding.h"
#include "tests/fuzz/require.h"

namespace calibrant {
namespace {

// A merge takes any summary that is consistent, so the searches must too.
void FindRanges(const Summary& summary, uint64_t choice) {
  Digest digest;
  digest.Add(summary, 1, {});
  const auto& methods = EnumNames<Method>::kAll;
  const Recipe recipe = {.method = methods[choice % std::size(methods)].first, .bits = 4};
  if (recipe.method == Method::kFixed || (recipe.NeedsHistogram() && digest.histograms.empty()))
    return;
  const std::optional<Range> range = FindRange(recipe, digest, std::ssize(summary.channels));
  Require(range.has_value() == (digest.total.count > 0), "there is a range if there is data");
  if (!range) return;
  Require(std::isfinite(range->min[0]) && std::isfinite(range->max[0]), "a range is finite");
  Require(range->min[0] <= range->max[0], "a range is in order");
}

// An input is too short for more than one block.
template <typename T>
std::string AsBlock(const T& value) {
  std::string encoded;
  EncodeBlocks(value, [&](std::string block) {
    encoded = std::move(block);
    return absl::OkStatus();
  }).IgnoreError();
  return encoded;
}

void Fuzz(std::string bytes) {
  const uint64_t checksum = XXH64(bytes.data(), bytes.size(), 0);
  bytes.append(reinterpret_cast<const char*>(&checksum), sizeof(checksum));
  if (const auto digest = DecodeDigest(bytes); digest.ok() && !digest->channels.empty())
    Require(DecodeDigest(AsBlock(*digest)) == digest, "a digest survives its encoding");

  const auto summary = DecodeSummary(bytes, 1 << 20);
  if (!summary.ok()) return;
  Require(DecodeSummary(Encode(*summary)) == summary, "a summary survives its encoding");
  if (summary->channels.empty() || !summary->IsConsistent()) return;
  Require(DecodeSummary(AsBlock(*summary)) == summary, "a summary survives the store's encoding");
  Summary twice = *summary;
  twice.Merge(*summary);
  Require(DecodeSummary(AsBlock(twice)) == absl::StatusOr<Summary>(twice),
          "what a merge stores can be read back");
  FindRanges(twice, checksum);
}

}  // namespace
}  // namespace calibrant

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  calibrant::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
