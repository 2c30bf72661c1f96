// The tensors of a scope that is being exported, and what their names and descriptions imply.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "common/description.h"

namespace calibrant {

// By their names relative to the scope.
using ScopeMembers = std::map<std::string, Description, std::less<>>;
using ScopeMember = ScopeMembers::value_type;

// Hooks call a module's further calls `path#1` and `path#2`. This is the name without that number.
std::string WithoutCallNumber(std::string_view name);

// Whether the name ends as hooks end those of a module's further tensors: `path:1`.
bool HasPortNumber(std::string_view name);

// The path of the tensor's module, behind any scopes that lie between the tensor and the exported
// scope. Empty unless the description gives both a role and a module.
std::string ModulePath(const ScopeMember& member);

}  // namespace calibrant
