// Shapes and axes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/tensor/channel_layout.h"

namespace calibrant {

inline constexpr int kMaxRank = 8;

using Shape = std::vector<int64_t>;

// As "[8,64]".
std::string ToString(const Shape& shape);

// Checks the rank, the signs, and that no size in bytes can overflow. The
// functions below need a shape that has passed.
absl::Status ValidateShape(const Shape& shape);

int64_t ElementCount(const Shape& shape);

// The axis from 0 that a possibly negative `axis` stands for.
absl::StatusOr<int> ResolveAxis(int axis, const Shape& shape);

// The layout of a row-major tensor whose channels lie along `axis`.
absl::StatusOr<ChannelLayout> LayoutAlong(int axis, const Shape& shape);

}  // namespace calibrant
