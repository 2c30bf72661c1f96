// Moves the tensors of a version 1 store into the tables of version 2.
#pragma once

#include "server/store/sql_connection.h"

namespace calibrant {

// Inside a transaction in which both sets of tables exist. Each tensor becomes one base, whose
// blocks are its old rows byte for byte, so a damaged row stays as it is and spoils no other.
absl::Status MoveTensorsOfVersion1(SqlConnection& db);

}  // namespace calibrant
