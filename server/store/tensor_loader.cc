#include "server/store/tensor_loader.h"

#include <utility>

#include "common/protos.h"

namespace calibrant {

absl::Status TensorLoader::Post(SqlConnection& db, int64_t snapshot_id, std::string_view key,
                                const TensorRecord& known) {
  return db.Post(
      "SELECT id, name, settings, channel_count, last_step, late_count, version, step, data "
      "FROM tensors LEFT JOIN summaries ON tensor_id = id AND (id != ?3 OR version != ?4) "
      "WHERE snapshot_id = ?1 AND key = ?2",
      {snapshot_id, key, known.id, known.version}, [this](const SqlConnection::Row& row) {
        if (!tensor_) {
          tensor_ = {{.id = row.Int(0),
                      .name = std::string(row.Bytes(1)),
                      .channel_count = row.Int(3),
                      .last_step = row.OptionalInt(4),
                      .late_count = row.Int(5),
                      .version = row.Int(6)}};
          settings_ = row.Bytes(2);
        }
        if (const auto step = row.OptionalInt(7))
          tensor_->rows.push_back({*step, std::string(row.Bytes(8))});
      });
}

absl::StatusOr<std::optional<StoredTensor>> TensorLoader::Finish() {
  if (!tensor_) return std::nullopt;
  v1::Settings proto;
  if (!proto.ParseFromString(settings_)) return DataLoss("its stored settings are damaged");
  ASSIGN_OR_RETURN(tensor_->record.settings, FromProto(proto));
  return std::move(tensor_);
}

}  // namespace calibrant
