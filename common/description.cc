#include "common/description.h"

#include <fmt/format.h>

#include <cmath>
#include <vector>

#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

// Converters name a fused node's output after all the nodes in it.
constexpr size_t kMaxGraphNameBytes = 16 << 10;

absl::Status ValidateFigure(std::string_view field, std::optional<double> value) {
  if (!value || (std::isfinite(*value) && *value >= 0)) return absl::OkStatus();
  return InvalidArgument("{} must be finite and 0 or more, got {}", field, *value);
}

}  // namespace

absl::Status Description::Validate() const {
  RETURN_IF_ERROR(Annotate(ValidateText(module), "module"));
  RETURN_IF_ERROR(Annotate(ValidateText(port), "port"));
  RETURN_IF_ERROR(Annotate(ValidateText(same_as), "same_as"));
  RETURN_IF_ERROR(Annotate(ValidateText(scaled_by), "scaled_by"));
  RETURN_IF_ERROR(ValidateFigure("sensitivity", sensitivity));
  RETURN_IF_ERROR(ValidateFigure("damage", damage));
  if (order && *order < 0) return InvalidArgument("order must be 0 or more, got {}", *order);
  if (graph_name.size() <= kMaxGraphNameBytes) return absl::OkStatus();
  return InvalidArgument("graph_name has {} bytes; at most {} are allowed", graph_name.size(),
                         kMaxGraphNameBytes);
}

absl::Status Description::CheckAgrees(const Description& newer) const {
  if (!role || !newer.role || role == newer.role) return absl::OkStatus();
  return Conflict("its role is {}, not {}; observe each role in a scope of its own", NameOf(*role),
                  NameOf(*newer.role));
}

void Description::Update(const Description& newer) {
  if (newer.role) role = newer.role;
  if (newer.dtype) dtype = newer.dtype;
  if (!newer.module.empty()) module = newer.module;
  if (!newer.port.empty()) port = newer.port;
  if (newer.order) order = newer.order;
  if (!newer.graph_name.empty()) graph_name = newer.graph_name;
  if (!newer.same_as.empty()) same_as = newer.same_as;
  if (!newer.scaled_by.empty()) scaled_by = newer.scaled_by;
  if (newer.sensitivity) sensitivity = newer.sensitivity;
  if (newer.damage) damage = newer.damage;
  if (newer.training.has_value()) training = newer.training;
}

int64_t Description::Bytes() const {
  return std::ssize(module) + std::ssize(port) + std::ssize(graph_name) + std::ssize(same_as) +
         std::ssize(scaled_by);
}

std::string Description::ToString() const {
  std::string what(role ? NameOf(*role) : module.empty() && port.empty() ? "" : "tensor");
  if (!port.empty()) what += " " + port;
  if (!module.empty()) what += " of " + module;
  std::vector<std::string> parts = {what, std::string(dtype ? NameOf(*dtype) : "")};
  if (order) parts.push_back(fmt::format("order {}", *order));
  std::erase(parts, "");
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace calibrant
