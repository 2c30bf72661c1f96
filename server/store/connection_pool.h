// Lends out a few connections to one database.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "server/store/sql_connection.h"

namespace calibrant {

// Those who wait are served in the order that they came, so that a thread with much to do cannot
// keep the others out. Thread-safe, and must outlive its loans.
class ConnectionPool {
 public:
  using Loan = std::unique_ptr<SqlConnection, std::function<void(SqlConnection*)>>;

  ConnectionPool(std::vector<std::unique_ptr<SqlConnection>> connections,
                 std::chrono::milliseconds timeout)
      : timeout_(timeout), idle_(std::move(connections)) {}

  // Unavailable if none is free within the timeout.
  absl::StatusOr<Loan> Borrow();

 private:
  void GiveBack(SqlConnection* connection);

  const std::chrono::milliseconds timeout_;
  std::mutex mu_;
  std::vector<std::unique_ptr<SqlConnection>> idle_ ABSL_GUARDED_BY(mu_);
  std::list<std::condition_variable> waiting_ ABSL_GUARDED_BY(mu_);
};

}  // namespace calibrant
