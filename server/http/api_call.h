// What the answers of /api/v1/ have in common.
#pragma once

#include <chrono>
#include <cstdint>

#include "server/http/fleet_json.h"
#include "server/http/query.h"
#include "server/queries/queries.h"

namespace calibrant {

inline constexpr int64_t kUsualLimit = 50;
inline constexpr int64_t kMaxLimit = 1000;

struct ApiCall {
  Queries& queries;
  Quota& held_memory;
  Pace& pace;
  const Survey& survey;
  const Rights& rights;
  Query query;
};

struct Paging {
  size_t offset;
  size_t limit;
};

inline absl::StatusOr<Paging> PagingOf(const Query& query) {
  ASSIGN_OR_RETURN(const int64_t offset, query.Number("offset", 0, int64_t{1} << 40));
  ASSIGN_OR_RETURN(const int64_t limit, query.Number("limit", kUsualLimit, kMaxLimit));
  return Paging{static_cast<size_t>(offset), static_cast<size_t>(limit)};
}

// `items` are objects, or point to them.
template <typename Items>
Json ListOf(const Items& items, Paging paging = {0, kMaxLimit}) {
  Json list = Json::array();
  for (size_t i = paging.offset; i < items.size() && list.size() < paging.limit; ++i) {
    if constexpr (requires { *items[i]; }) {
      list.push_back(JsonOf(*items[i]));
    } else {
      list.push_back(JsonOf(items[i]));
    }
  }
  return list;
}

inline Json Now() { return JsonOf(std::chrono::system_clock::now()); }

}  // namespace calibrant
