// Conversions between the wire's messages and the types that the code uses.
// FromProto validates what a client may have got wrong.
#pragma once

#include "absl/status/statusor.h"
#include "calibrant/v1/incident.pb.h"
#include "calibrant/v1/scope.pb.h"
#include "calibrant/v1/stats.pb.h"
#include "calibrant/v1/stream.pb.h"
#include "common/incident.h"
#include "common/settings.h"
#include "common/snapshot.h"
#include "common/stats.h"
#include "kernels/base/status.h"

namespace calibrant {

v1::Recipe ToProto(const Recipe& recipe);
absl::StatusOr<Recipe> FromProto(const v1::Recipe& proto);

v1::Range ToProto(const Range& range);
Range FromProto(const v1::Range& proto);

v1::Snapshot ToProto(const Snapshot& snapshot);
Snapshot FromProto(const v1::Snapshot& proto);

v1::Description ToProto(const Description& description);
absl::StatusOr<Description> FromProto(const v1::Description& proto);

v1::Settings ToProto(const Settings& settings);
absl::StatusOr<Settings> FromProto(const v1::Settings& proto);

google::protobuf::Timestamp ToProto(Time time);
Time FromProto(const google::protobuf::Timestamp& proto);

v1::Trace ToProto(const Trace& trace);
Trace FromProto(const v1::Trace& proto);

v1::Incident ToProto(const Incident& incident);
absl::StatusOr<Incident> FromProto(const v1::Incident& proto);

v1::Stats ToProto(const Stats& stats);
absl::StatusOr<Stats> FromProto(const v1::Stats& proto);

v1::Refusal ToProto(int64_t sequence, const absl::Status& status);
absl::Status FromProto(const v1::Refusal& proto);

// An enum of the wire as ours, which has the same numbers. 0 is `unspecified`.
template <typename Enum>
absl::StatusOr<Enum> EnumOf(std::string_view field, int number, std::optional<Enum> unspecified) {
  if (number == 0 && unspecified) return *unspecified;
  for (const auto& [known, name] : EnumNames<Enum>::kAll) {
    if (static_cast<int>(known) == number) return known;
  }
  return InvalidArgument("{} {} is unknown", field, number);
}

// Likewise, for a field whose 0 stands for none.
template <typename Enum>
absl::StatusOr<std::optional<Enum>> OptionalEnumOf(std::string_view field, int number) {
  if (number == 0) return std::nullopt;
  return EnumOf<Enum>(field, number, std::nullopt);
}

// The `recipe` field of a message, which may be absent.
template <typename Message>
absl::StatusOr<std::optional<Recipe>> RecipeIn(const Message& message) {
  if (!message.has_recipe()) return std::nullopt;
  return FromProto(message.recipe());
}

}  // namespace calibrant
