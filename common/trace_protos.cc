// The conversions of times, traces and incidents.
#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "common/protos.h"

namespace calibrant {

using google::protobuf::Timestamp;

Timestamp ToProto(Time time) {
  return google::protobuf::util::TimeUtil::NanosecondsToTimestamp(
      std::chrono::duration_cast<std::chrono::nanoseconds>(time.time_since_epoch()).count());
}

Time FromProto(const Timestamp& proto) {
  const int64_t seconds = std::clamp<int64_t>(proto.seconds(), 0, int64_t{1} << 33);
  return Time(std::chrono::seconds(seconds) + std::chrono::nanoseconds(proto.nanos()));
}

namespace {

v1::Origin OriginToProto(const Origin& origin) {
  v1::Origin proto;
  proto.mutable_labels()->insert(origin.labels.begin(), origin.labels.end());
  proto.set_step(origin.step);
  *proto.mutable_time() = ToProto(origin.time);
  return proto;
}

Origin OriginFromProto(const v1::Origin& proto) {
  return {{proto.labels().begin(), proto.labels().end()}, proto.step(), FromProto(proto.time())};
}

}  // namespace

v1::Trace ToProto(const Trace& trace) {
  v1::Trace proto;
  *proto.mutable_first_seen() = ToProto(trace.first_seen);
  if (trace.last_seen) *proto.mutable_last_seen() = ToProto(*trace.last_seen);
  proto.set_min(trace.min);
  proto.set_max(trace.max);
  if (trace.min_origin) *proto.mutable_min_origin() = OriginToProto(*trace.min_origin);
  if (trace.max_origin) *proto.mutable_max_origin() = OriginToProto(*trace.max_origin);
  if (trace.non_finite_origin)
    *proto.mutable_non_finite_origin() = OriginToProto(*trace.non_finite_origin);
  for (const HistoryPoint& point : trace.history) {
    v1::HistoryPoint& added = *proto.add_history();
    *added.mutable_time() = ToProto(point.time);
    added.set_step(point.step);
    added.set_count(point.count);
    added.set_non_finite_count(point.non_finite_count);
    added.set_min(point.min);
    added.set_max(point.max);
    added.set_mean(point.mean);
    added.set_std(point.std);
  }
  return proto;
}

Trace FromProto(const v1::Trace& proto) {
  Trace trace = {
      .first_seen = FromProto(proto.first_seen()), .min = proto.min(), .max = proto.max()};
  if (proto.has_last_seen()) trace.last_seen = FromProto(proto.last_seen());
  if (proto.has_min_origin()) trace.min_origin = OriginFromProto(proto.min_origin());
  if (proto.has_max_origin()) trace.max_origin = OriginFromProto(proto.max_origin());
  if (proto.has_non_finite_origin())
    trace.non_finite_origin = OriginFromProto(proto.non_finite_origin());
  for (const v1::HistoryPoint& point : proto.history()) {
    trace.history.push_back({FromProto(point.time()), point.step(), point.count(),
                             point.non_finite_count(), point.min(), point.max(), point.mean(),
                             point.std()});
  }
  return trace;
}

v1::Incident ToProto(const Incident& incident) {
  v1::Incident proto;
  proto.set_kind(static_cast<v1::Incident::Kind>(incident.kind));
  proto.set_name(incident.name);
  proto.set_step(incident.step);
  proto.mutable_labels()->insert(incident.labels.begin(), incident.labels.end());
  *proto.mutable_time() = ToProto(incident.time);
  proto.set_finding(incident.finding);
  proto.set_source_count(incident.source_count);
  proto.set_affected_count(incident.affected_count);
  proto.set_last_step(incident.last_step);
  return proto;
}

absl::StatusOr<Incident> FromProto(const v1::Incident& proto) {
  ASSIGN_OR_RETURN(const auto kind,
                   EnumOf<IncidentKind>("an incident's kind", proto.kind(), std::nullopt));
  return Incident{.kind = kind,
                  .name = proto.name(),
                  .step = proto.step(),
                  .labels = {proto.labels().begin(), proto.labels().end()},
                  .time = FromProto(proto.time()),
                  .finding = proto.finding(),
                  .source_count = proto.source_count(),
                  .affected_count = proto.affected_count(),
                  .last_step = proto.last_step()};
}

}  // namespace calibrant
