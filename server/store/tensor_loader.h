// Reads a name and its summaries, as of one moment.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/store/records.h"
#include "server/store/sql_connection.h"

namespace calibrant {

// Post, flush the connection, and then Finish. It must not move meanwhile.
class TensorLoader {
 public:
  // The rows are left out if the store has `known`'s id and version.
  absl::Status Post(SqlConnection& db, int64_t snapshot_id, std::string_view key,
                    const TensorRecord& known);

  absl::StatusOr<std::optional<StoredTensor>> Finish();

 private:
  std::optional<StoredTensor> tensor_;
  std::string settings_;
};

}  // namespace calibrant
