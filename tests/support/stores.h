// Empty stores of either kind. scripts/test starts the PostgreSQL.
#pragma once

#include <gtest/gtest.h>
#include <libpq-fe.h>

#include <cstdlib>
#include <random>
#include <string>

#include "server/store/sqlite_connection.h"
#include "tests/support/status_matchers.h"

#define SKIP_WITHOUT_POSTGRES()                          \
  if (std::getenv("CALIBRANT_TEST_POSTGRES") == nullptr) \
  GTEST_SKIP() << "CALIBRANT_TEST_POSTGRES holds no URL"

#define INSTANTIATE_FOR_EVERY_STORE(suite)                                      \
  INSTANTIATE_TEST_SUITE_P(Every, suite, testing::Values("Sqlite", "Postgres"), \
                           [](const auto& info) { return info.param; })

namespace calibrant {

// Goes around the store.
inline void RunSql(const std::string& location, const std::string& sql) {
  if (!location.starts_with("postgres")) {
    EXPECT_OK(Must(SqliteConnection::Open(location))->RunScript(sql));
    return;
  }
  PGconn* db = PQconnectdb(location.c_str());
  PGresult* result = PQexec(db, sql.c_str());
  EXPECT_EQ(PQresultStatus(result), PGRES_COMMAND_OK) << PQerrorMessage(db);
  PQclear(result);
  PQfinish(db);
}

// In a schema of its own.
inline std::string NewPostgresLocation() {
  const std::string url = std::getenv("CALIBRANT_TEST_POSTGRES");
  const std::string schema = fmt::format("test_{}", std::random_device()());
  RunSql(url, "CREATE SCHEMA " + schema);
  return url + "?options=-csearch_path%3D" + schema;
}

}  // namespace calibrant
