// A PostgreSQL database.
#pragma once

#include <memory>
#include <string>

#include "server/store/sql_connection.h"

namespace calibrant {

// Creates the tables if the database has none of ours, and leaves those of another version
// untouched. A connection that breaks is made again for the next statement or transaction. No
// error holds the URL's password.
absl::StatusOr<std::unique_ptr<SqlConnection>> OpenPostgresStore(const std::string& url);

// The host and the database, without credentials or options. Empty if the URL cannot be read.
std::string DescribePostgresUrl(const std::string& url);

}  // namespace calibrant
