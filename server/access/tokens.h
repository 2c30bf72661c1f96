// Bearer tokens, and the rights of each.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/access/rights.h"

namespace calibrant {

// No error holds a token, or any other text of the file. Thread-safe.
class Tokens {
 public:
  // Gives everyone all rights.
  Tokens() = default;

  // docs/security.md gives the format.
  static absl::StatusOr<Tokens> Parse(std::string_view json);

  // Takes an Authorization header: "Bearer TOKEN", or a browser's "Basic" with the token as the
  // password. The rights live as long as this does.
  absl::StatusOr<const Rights*> Authenticate(std::string_view header) const;

 private:
  struct Entry {
    std::string token;
    Rights rights;
  };

  std::optional<std::vector<Entry>> entries_;
};

}  // namespace calibrant
