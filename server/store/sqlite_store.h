// The store in one SQLite file.
#pragma once

#include <memory>
#include <string>

#include "server/store/store.h"

namespace calibrant {

// Creates the file if there is none. Fails, and leaves it untouched, if another
// server has it open, if it is not a Calibrant store, or if it is of a newer
// version.
absl::StatusOr<std::unique_ptr<Store>> OpenSqliteStore(const std::string& path);

}  // namespace calibrant
