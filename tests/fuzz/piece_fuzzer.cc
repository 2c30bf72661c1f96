// Any bytes as a tensor's pieces. The input is parts, each a byte that says what it is, two bytes
// of length, and bytes whose checksum is put right.
#include <google/protobuf/stubs/logging.h>

#include <deque>
#include <optional>

#include "common/protos.h"
#include "server/detection/incidents.h"
#include "server/state/monitor_coding.h"
#include "server/state/piece_reading.h"
#include "server/state/piece_writing.h"
#include "server/state/tiles.h"
#include "tests/fuzz/require.h"

namespace calibrant {
namespace {

constexpr int64_t kMaxContentsBytes = 4 << 20;

enum PartKind { kBaseHead, kDeltaHead, kSummaryBlock, kTraceBlock, kPartKindCount };

BlockSource SourceOf(std::deque<std::string>& blocks) {
  return [&blocks]() -> absl::StatusOr<std::string> {
    if (blocks.empty()) return absl::DataLossError("too few blocks");
    std::string block = std::move(blocks.front());
    blocks.pop_front();
    return block;
  };
}

BlockLookup LookupOf(const std::deque<std::string>& blocks) {
  return [&blocks](int64_t /*token*/, int64_t part) -> absl::StatusOr<std::string> {
    if (part >= std::ssize(blocks)) return absl::DataLossError("too few blocks");
    return blocks[part];
  };
}

// A recipe's `k` or `percentile` is stored only if its method uses it.
std::string StoredSettings(const Outline& outline) {
  return ToProto(outline.record().settings).SerializeAsString();
}

// Whatever can be read can be folded, and reads the same afterwards.
void Fold(const Outline& outline, const Contents& contents, const Monitor& monitor) {
  std::deque<std::string> blocks;
  const auto layout = EncodeBaseBlocks(contents, monitor, [&](std::string block) {
    blocks.push_back(std::move(block));
    return absl::OkStatus();
  });
  std::vector<Piece> base = {
      {PieceKind::kBase, 0, EncodeBaseHead(outline, *layout), std::ssize(blocks)}};
  const auto folded = DecodeOutline(base);
  if (!folded.ok()) return;  // Edits may give settings that no server would have accepted.
  Require(
      folded->counts() == outline.counts() && StoredSettings(*folded) == StoredSettings(outline),
      "an outline survives a fold");
  const auto monitored = DecodeOutlineAndMonitor(base, LookupOf(blocks));
  Require(monitored.ok() && EncodeMonitor(monitored->second) == EncodeMonitor(monitor),
          "a monitor survives a fold");
  const auto again = DecodeContents(base, SourceOf(blocks), kAnySize);
  Require(!again.ok() || again->window().steps() == contents.window().steps(),
          "summaries survive a fold");
}

void SumTiles(const std::deque<std::string>& blocks, int64_t channel_count) {
  std::optional<v1::Tile> sum;
  for (const std::string& block : blocks) {
    const absl::StatusOr<v1::Tile> tile = DecodeTile(block, 0, channel_count);
    if (!tile.ok()) continue;
    if (sum) AddTile(*sum, *tile);
    Require(CheckTile(sum ? *sum : sum.emplace(*tile), channel_count).ok(), "a sum is a tile");
  }
}

void FuzzPieces(std::string_view input) {
  const google::protobuf::LogSilencer quiet;
  std::vector<Piece> pieces;
  std::deque<std::string> blocks;
  while (input.size() >= 3) {
    const int kind = static_cast<uint8_t>(input[0]) % kPartKindCount;
    const size_t size = static_cast<uint8_t>(input[1]) | static_cast<uint8_t>(input[2]) << 8;
    const std::string bytes(input.substr(3, size));
    input.remove_prefix(3 + bytes.size());
    if (kind == kBaseHead || kind == kDeltaHead) {
      pieces.push_back(
          {kind == kBaseHead ? PieceKind::kBase : PieceKind::kDelta, 0, WithChecksum(bytes)});
    } else {
      blocks.push_back(kind == kSummaryBlock ? WithChecksum(bytes) : bytes);
    }
  }
  if (!pieces.empty()) pieces[0].block_count = std::ssize(blocks);
  const absl::StatusOr<Outline> outline = DecodeOutline(pieces);
  if (outline.ok()) SumTiles(blocks, outline->record().channel_count);
  const auto monitored = DecodeOutlineAndMonitor(pieces, LookupOf(blocks));
  if (monitored.ok()) {
    const Description& description = outline->record().settings.description;
    const TensorSymptoms found("a", description, monitored->second);
    Diagnose(std::array{&found});
  }
  const absl::StatusOr<Contents> contents =
      DecodeContents(pieces, SourceOf(blocks), kMaxContentsBytes);
  Require(outline.ok() || !contents.ok(), "contents need an outline");
  if (!contents.ok()) return;
  Require(outline->WindowBytes() >= 0, "an estimate does not overflow");
  contents->window().Read(/*with_histograms=*/true);
  Fold(*outline, *contents, monitored.ok() ? monitored->second : Monitor());
}

}  // namespace
}  // namespace calibrant

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  calibrant::FuzzPieces({reinterpret_cast<const char*>(data), size});
  return 0;
}
