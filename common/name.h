// Tensor names: paths of the form scope/name, where scopes nest.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace calibrant {

inline constexpr size_t kMaxNameBytes = 1024;

// Checks that `text` is UTF-8 without control characters, and within kMaxNameBytes.
absl::Status ValidateText(std::string_view text);

// A name is such text, and its last segment is not empty. Other segments may
// be, so that `scope//layer1/Conv_output_0` keeps an ONNX name whole.
absl::Status ValidateName(std::string_view name);

// What identifies a name: `b` and `b:0` are one tensor, and `b:1` is another.
std::string_view KeyOf(std::string_view name);

// A spelling whose key is `key`, even if that ends in ":0".
std::string NameOfKey(std::string_view key);

// A snapshot's tag is text like a name's, and not empty.
absl::Status ValidateTag(std::string_view tag);

// What the names in `scope` begin with: nothing, or the scope and one slash.
absl::StatusOr<std::string> PrefixOf(std::string_view scope);

// All of `name` up to its last slash, with the slash. Empty if it has none.
std::string_view ScopePrefixOf(std::string_view name);

// `name` inside `scope`, which may be empty or end in a slash.
std::string JoinName(std::string_view scope, std::string_view name);

// Whether `name`, which is relative to some scope, equals `pattern` or fits it as a file's name
// would in a shell. A `*` also spans slashes, and every name fits an empty pattern.
bool Matches(std::string_view name, std::string_view pattern);

// Any bytes as one short line of UTF-8, fit for a message or a terminal.
// A valid name is unchanged.
std::string Printable(std::string_view text, size_t max_bytes = kMaxNameBytes);

// "tensor NAME", to begin a message with.
std::string TensorLabel(std::string_view name);

// Up to three of `candidates` that `name` could be a slip for, nearest first.
std::vector<std::string> NearestNames(std::string_view name,
                                      std::span<const std::string> candidates);

}  // namespace calibrant
