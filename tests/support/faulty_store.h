// A real store whose statements a test can count, hold up and make fail.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "server/store/store.h"

namespace calibrant {

struct StoreFaults {
  // These three are of the commits that change a tensor.
  std::atomic<int> lost = 0;      // So many of the next store nothing, and fail.
  std::atomic<int> doubtful = 0;  // So many of the next store everything, and fail.
  std::atomic<int> commit_count = 0;
  std::atomic<void (*)()> on_fault = +[] {};  // Called just before one fails.

  // Each counts down, and what takes it from 1 to 0 fails: any write in the two ways, or any read.
  std::atomic<int> lose_write_in = 0;
  std::atomic<int> doubt_write_in = 0;
  std::atomic<int> fail_read_in = 0;

  std::atomic<int64_t> read_count = 0;                // Statements outside writes.
  std::atomic<int64_t> written_count = 0;             // Statements inside them.
  std::atomic<int64_t> longest_write = 0;             // The most statements that one write has had.
  std::function<void(std::string_view)> before_read;  // Set while nothing reads.
};

class FaultyConnection final : public SqlConnection {
 public:
  FaultyConnection(std::unique_ptr<SqlConnection> db, StoreFaults& faults)
      : db_(std::move(db)), faults_(faults) {}

  absl::Status PostSpan(const char* sql, std::span<const Value> values, OnRow on_row) override {
    if (write_) {
      ++faults_.written_count;
      faults_.longest_write = std::max(faults_.longest_write.load(), ++write_->statements);
      write_->appends |= std::string_view(sql).starts_with("INSERT INTO pieces VALUES");
      return db_->PostSpan(sql, values, std::move(on_row));
    }
    ++faults_.read_count;
    if (faults_.before_read) faults_.before_read(sql);
    if (!CountDown(faults_.fail_read_in)) return db_->PostSpan(sql, values, std::move(on_row));
    db_->Flush().IgnoreError();
    return Unavailable("the disk cannot be read");
  }

  absl::Status Write(Durability durability, const Body& stage, const Body& publish) override {
    write_ = RunningWrite();
    bool is_commit = false;
    const absl::Status status = db_->Write(durability, stage, [&] {
      RETURN_IF_ERROR(publish());
      is_commit = write_->appends && durability == Durability::kSynced;
      faults_.commit_count += is_commit ? 1 : 0;
      const bool fails = CountDown(faults_.lose_write_in) || (is_commit && Take(faults_.lost));
      return fails ? Unavailable("the disk is on fire") : absl::OkStatus();
    });
    write_.reset();
    RETURN_IF_ERROR(status);
    const bool fails = CountDown(faults_.doubt_write_in) || (is_commit && Take(faults_.doubtful));
    return fails ? Unavailable("the disk did not answer") : absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<SqlConnection>> Another() const override {
    ASSIGN_OR_RETURN(auto other, db_->Another());
    return std::make_unique<FaultyConnection>(std::move(other), faults_);
  }

  bool shared() const override { return db_->shared(); }
  absl::StatusOr<std::optional<int64_t>> FreeBytes() override { return db_->FreeBytes(); }
  absl::Status Flush() override { return db_->Flush(); }
  absl::Status InTransaction(Access access, const Body& body) override {
    return db_->InTransaction(access, body);
  }
  ColumnTypes column_types() const override { return db_->column_types(); }
  absl::Status RunScript(const std::string& sql) override { return db_->RunScript(sql); }
  absl::StatusOr<int64_t> SchemaVersion() override { return db_->SchemaVersion(); }
  absl::Status SetSchemaVersion(int64_t version) override { return db_->SetSchemaVersion(version); }

 private:
  struct RunningWrite {
    int64_t statements = 0;
    bool appends = false;
  };

  static bool CountDown(std::atomic<int>& count) { return count > 0 && count-- == 1; }

  bool Take(std::atomic<int>& count) {
    if (count <= 0 || count-- <= 0) return false;
    faults_.on_fault.load()();
    return true;
  }

  std::unique_ptr<SqlConnection> db_;
  StoreFaults& faults_;
  std::optional<RunningWrite> write_;
};

inline absl::StatusOr<std::unique_ptr<Store>> OpenFaultyStore(const std::string& location,
                                                              StoreFaults& faults) {
  ASSIGN_OR_RETURN(auto db, Store::Connect(location));
  return Store::Open(std::make_unique<FaultyConnection>(std::move(db), faults));
}

}  // namespace calibrant
