#include "server/store/connection_pool.h"

namespace calibrant {

absl::StatusOr<ConnectionPool::Loan> ConnectionPool::Borrow() {
  std::unique_lock lock(mu_);
  const auto place = waiting_.emplace(waiting_.end());
  const bool is_served =
      place->wait_for(lock, timeout_, [&] { return place == waiting_.begin() && !idle_.empty(); });
  waiting_.erase(place);
  if (!waiting_.empty()) waiting_.front().notify_one();
  if (!is_served) return Unavailable("the store has been busy for longer than --store-timeout");
  // The latest to come back, so that the others connect only if they are needed.
  Loan loan(idle_.back().release(), [this](SqlConnection* connection) { GiveBack(connection); });
  idle_.pop_back();
  return loan;
}

void ConnectionPool::GiveBack(SqlConnection* connection) {
  const std::lock_guard lock(mu_);
  idle_.emplace_back(connection);
  if (!waiting_.empty()) waiting_.front().notify_one();
}

}  // namespace calibrant
