// A PostgreSQL database.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "server/store/sql_connection.h"

namespace calibrant {

// A connection that breaks is made again for the next statement or transaction, and one that is
// silent for `timeout` is broken. It refuses a pooler that shares sessions between transactions.
// No error holds the URL's password.
absl::StatusOr<std::unique_ptr<SqlConnection>> ConnectToPostgres(const std::string& url,
                                                                 std::chrono::milliseconds timeout);

// The host and the database, without credentials or options. Empty if the URL cannot be read.
std::string DescribePostgresUrl(const std::string& url);

}  // namespace calibrant
