// The speed limit of a pass that only reads.
#pragma once

#include <cstdint>
#include <span>

namespace calibrant {

// ORs all the bits together, with the widest vectors that the processor has.
// The size must be a multiple of 1,024.
uint32_t PlainRead(std::span<const float> values);

}  // namespace calibrant
