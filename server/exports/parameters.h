// Which parameter of compressed-tensors a tensor's range is for.
#pragma once

#include <optional>
#include <string>

#include "server/exports/entries.h"

namespace calibrant {

// An entry without members, whose key is the parameter's stem, as "attn.k" is of "attn.k_scale".
FileEntry ParameterFor(const ScopeMember& member, const std::optional<std::string>& new_name,
                       const ScopeMembers& members);

}  // namespace calibrant
