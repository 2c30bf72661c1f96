#include "server/store/tensor_rows.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "kernels/summary/encoding.h"

namespace calibrant {
namespace {

using Row = SqlConnection::Row;

constexpr const char* kSelectBlock = "SELECT data FROM blocks WHERE token = ?1 AND part = ?2";

absl::Status BlockHasGone() { return Aborted("its pieces were replaced"); }

class BlockReader {
 public:
  BlockReader(Store& store, std::span<const Piece> pieces) : store_(&store), pieces_(pieces) {}

  absl::StatusOr<std::string> operator()() {
    if (fetched_.empty()) RETURN_IF_ERROR(Fetch());
    if (fetched_.empty()) return DataLoss("its stored pieces have too few blocks");
    std::string block = std::move(fetched_.front());
    fetched_.pop_front();
    return block;
  }

 private:
  absl::Status Fetch() {
    size_t wanted = 0;
    RETURN_IF_ERROR(store_->Read([&](SqlConnection& db) {
      for (size_t bytes = 0; !pieces_.empty() && bytes < kSummaryBlockBytes;) {
        const Piece& piece = pieces_.front();
        if (part_ >= piece.summary_block_count()) {
          pieces_ = pieces_.subspan(1);
          part_ = 0;
          continue;
        }
        RETURN_IF_ERROR(db.Post(kSelectBlock, {piece.token, part_++},
                                [this](const Row& row) { fetched_.push_back(row.Text(0)); }));
        bytes += piece.bytes / piece.block_count + 1;
        ++wanted;
      }
      return db.Flush();
    }));
    return fetched_.size() == wanted ? absl::OkStatus() : BlockHasGone();
  }

  Store* store_;
  std::span<const Piece> pieces_;  // Those with blocks left to fetch.
  int64_t part_ = 0;               // The first piece's next block.
  std::deque<std::string> fetched_;
};

absl::StatusOr<std::vector<TensorVersion>> ReadVersions(Store& store, const char* sql,
                                                        SqlConnection::Values parameters) {
  std::vector<TensorVersion> versions;
  RETURN_IF_ERROR(store.Read(sql, parameters, [&](const Row& row) {
    versions.push_back({row.Text(0), row.Int(1), row.Int(2)});
  }));
  return versions;
}

}  // namespace

absl::StatusOr<std::optional<StoredTensor>> FindTensor(Store& store, int64_t snapshot,
                                                       std::string_view key, bool with_heads) {
  std::optional<StoredTensor> tensor;
  const auto add = [&](const Row& row) {
    if (!tensor) tensor = {.id = row.Int(0), .shaped = row.Int(1)};
    Piece piece = {static_cast<PieceKind>(row.Int(2)),
                   row.Int(3),
                   row.Text(4),
                   row.Int(5),
                   row.Int(6),
                   row.Int(7),
                   TimeOf(row.Int(8))};
    if (piece.kind == PieceKind::kUnfinished) return;
    (piece.kind == PieceKind::kKept ? tensor->kept : tensor->pieces).push_back(std::move(piece));
  };
  RETURN_IF_ERROR(store.Read(
      "SELECT e.id, e.shaped, p.kind, p.token, CASE WHEN ?3 = 1 THEN p.head END, p.block_count, "
      "  p.bytes, p.number, p.time "
      "FROM lifetimes AS e CROSS JOIN pieces AS p "
      "WHERE e.kind = 0 AND e.key = ?1 AND e.born <= ?2 AND e.died > ?2 "
      "  AND p.tensor_id = e.id AND p.number <= ?2 AND p.retired > ?2 "
      // A snapshot that has just been deleted may be half swept.
      "  AND (?2 = ?4 OR EXISTS (SELECT 1 FROM snapshots WHERE id = ?2))",
      {key, snapshot, with_heads ? 1 : 0, kCurrent}, add));
  if (tensor) std::ranges::sort(tensor->pieces, {}, &Piece::number);
  return tensor;
}

BlockSource BlocksOf(Store& store, std::span<const Piece> pieces) {
  return BlockReader(store, pieces);
}

absl::StatusOr<std::string> ReadBlock(Store& store, int64_t token, int64_t part) {
  absl::StatusOr<std::string> block = BlockHasGone();
  RETURN_IF_ERROR(
      store.Read(kSelectBlock, {token, part}, [&](const Row& row) { block = row.Text(0); }));
  return block;
}

absl::StatusOr<std::vector<std::string>> ListKeys(Store& store, int64_t snapshot,
                                                  std::string_view prefix, std::string_view after,
                                                  int limit) {
  std::vector<std::string> keys;
  RETURN_IF_ERROR(store.Read(
      "SELECT key FROM lifetimes WHERE kind = 0 AND key >= ?2 AND key != ?3 AND key < ?4 "
      "AND born <= ?1 AND died > ?1 "
      "AND (?1 = ?6 OR EXISTS (SELECT 1 FROM snapshots WHERE id = ?1)) ORDER BY key LIMIT ?5",
      {snapshot, std::max(prefix, after), after, EndOf(prefix), limit, kCurrent},
      [&](const Row& row) { keys.push_back(row.Text(0)); }));
  return keys;
}

absl::StatusOr<int64_t> CountTensors(Store& store, int64_t snapshot, const KeyRange& keys) {
  return store.ReadInt(
      "SELECT count(*) FROM lifetimes "
      "WHERE kind = 0 AND key >= ?2 AND key < ?3 AND born <= ?1 AND died > ?1",
      {snapshot, keys.low, keys.high});
}

absl::StatusOr<StoreClock> ReadClock(Store& store) {
  StoreClock clock;
  RETURN_IF_ERROR(store.Read("SELECT number, replaced FROM clock", {}, [&](const Row& row) {
    clock = {row.Int(0), row.Int(1)};
  }));
  return clock;
}

absl::StatusOr<std::vector<TensorVersion>> ListVersions(Store& store, std::string_view after,
                                                        int limit) {
  return ReadVersions(
      store,
      // Without the + 0, PostgreSQL may walk the index of all pieces' numbers for each tensor.
      "SELECT key, id, (SELECT max(number + 0) FROM pieces WHERE tensor_id = e.id AND retired > "
      "?3) "
      "FROM lifetimes AS e WHERE kind = 0 AND key > ?1 AND born <= ?3 AND died > ?3 "
      "ORDER BY key LIMIT ?2",
      {after, limit, kCurrent});
}

absl::StatusOr<std::vector<TensorVersion>> ListChanges(Store& store, int64_t since, int limit) {
  return ReadVersions(
      store,
      "SELECT e.key, e.id, max(p.number) FROM pieces AS p CROSS JOIN lifetimes AS e "
      "WHERE p.number > ?1 AND p.number <= ?3 AND e.id = p.tensor_id "
      "  AND e.born <= ?3 AND e.died > ?3 "
      "GROUP BY e.key, e.id ORDER BY e.key LIMIT ?2",
      {since, limit, kCurrent});
}

}  // namespace calibrant
