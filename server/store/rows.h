// What the store's statements have in common. docs/formats.md describes the tables.
//
// Commits are numbered, and each row says from which commit to which it holds. So the store can be
// read as of any commit that a snapshot names, and a snapshot is no more than that number.
#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "common/trace.h"
#include "server/state/piece.h"
#include "server/store/store.h"

namespace calibrant {

// The end of a row that still holds.
inline constexpr int64_t kForever = int64_t{1} << 62;

// Stands for the current state where a snapshot's id is asked for.
inline constexpr int64_t kCurrent = kForever - 1;

inline constexpr int kNoLimit = std::numeric_limits<int>::max();

// What a row of `entries` is. Both kinds are snapshotted, restored and deleted with their scope.
inline constexpr int64_t kTensorEntry = 0;
inline constexpr int64_t kMergeKeyEntry = 1;

inline int64_t Seconds(Time time) { return std::chrono::system_clock::to_time_t(time); }
inline Time TimeOf(int64_t seconds) { return std::chrono::system_clock::from_time_t(seconds); }

// Greater than every key that begins with `prefix`: UTF-8 has no byte 0xFF.
inline std::string EndOf(std::string_view prefix) { return std::string(prefix) + '\xFF'; }

// The keys from `low` up to, and without, `high`.
struct KeyRange {
  static KeyRange Under(std::string_view prefix) { return {std::string(prefix), EndOf(prefix)}; }

  // No name has a control character.
  static KeyRange Only(std::string_view key) {
    return {std::string(key), std::string(key) + '\x01'};
  }

  std::string low;
  std::string high;
};

// A merge's key as an entry's, which sorts inside the merge's scope.
inline std::string MergeEntryKey(std::string_view prefix, std::string_view key) {
  return fmt::format("{}\x01{}", prefix, key);
}

// The top-level scope and its slash, or nothing.
inline std::string_view TopPrefixOf(std::string_view path) {
  return path.substr(0, path.find('/') + 1);
}

// The inverse of PrefixOf. A scope whose last segment is empty keeps its slash.
inline std::string ScopeOf(std::string_view prefix) {
  const bool keeps_slash = prefix == "/" || prefix.ends_with("//");
  return std::string(keeps_slash ? prefix : prefix.substr(0, prefix.size() - 1));
}

// Gives the running write the next commit number, which the write's statements read from `clock`.
// `number` is set by the time that the write returns.
inline absl::Status TakeCommitNumber(SqlConnection& db, int64_t& number) {
  return db.Post("UPDATE clock SET number = number + 1 RETURNING number", {},
                 [&number](const SqlConnection::Row& row) { number = row.Int(0); });
}

inline absl::Status InsertBlocks(SqlConnection& db, const NewPiece& added) {
  int64_t part = added.piece.block_count - std::ssize(added.blocks);
  for (const std::string& block : added.blocks) {
    RETURN_IF_ERROR(db.Post("INSERT INTO blocks VALUES (?1, ?2, ?3)",
                            {added.piece.token, part++, AsBlob(block)}));
  }
  return absl::OkStatus();
}

}  // namespace calibrant
