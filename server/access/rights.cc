#include "server/access/rights.h"

#include <algorithm>
#include <utility>

#include "kernels/base/status.h"

namespace calibrant {
namespace {

bool Covers(const std::vector<std::string>& prefixes, std::string_view path) {
  return std::ranges::any_of(prefixes, [&](const auto& each) { return path.starts_with(each); });
}

}  // namespace

const Rights& Rights::All() {
  static const Rights all("", {}, {""});
  return all;
}

Rights::Rights(std::string owner, std::vector<std::string> read, std::vector<std::string> write)
    : owner_(std::move(owner)), read_(std::move(read)), write_(std::move(write)) {
  read_.insert(read_.end(), write_.begin(), write_.end());
  std::ranges::sort(read_);
}

bool Rights::CanRead(std::string_view path) const { return Covers(read_, path); }

bool Rights::CanWrite(std::string_view path) const { return Covers(write_, path); }

absl::Status Rights::CheckRead(std::string_view path) const {
  return CanRead(path) ? absl::OkStatus() : PermissionDenied("'{}' may not read it", owner_);
}

absl::Status Rights::CheckWrite(std::string_view path) const {
  return CanWrite(path) ? absl::OkStatus() : PermissionDenied("'{}' may not write to it", owner_);
}

std::vector<std::string> Rights::ReadableIn(const std::string& prefix) const {
  if (CanRead(prefix)) return {prefix};
  std::vector<std::string> inside;
  for (const std::string& each : read_) {
    if (each.starts_with(prefix) && !Covers(inside, each)) inside.push_back(each);
  }
  return inside;
}

std::string Rights::Own(const std::string& id) const {
  return owner_.empty() || id.empty() ? id : fmt::format("{}/{}", owner_, id);
}

}  // namespace calibrant
