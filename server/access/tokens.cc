#include "server/access/tokens.h"

#include <gnutls/gnutls.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr size_t kMinTokenBytes = 16;
constexpr size_t kMaxOwnerBytes = 64;

bool IsWord(const std::string& text) { return std::ranges::all_of(text, absl::ascii_isgraph); }

std::string TextAt(const nlohmann::json& entry, const char* key) {
  return entry.contains(key) && entry[key].is_string() ? entry[key].get<std::string>() : "";
}

absl::StatusOr<std::vector<std::string>> PrefixesAt(const nlohmann::json& entry, const char* key) {
  std::vector<std::string> prefixes;
  if (!entry.contains(key)) return prefixes;
  absl::Status wrong = InvalidArgument("\"{}\" must be a list of scopes", key);
  if (!entry[key].is_array()) return wrong;
  for (const nlohmann::json& scope : entry[key]) {
    if (!scope.is_string()) return wrong;
    const absl::StatusOr<std::string> prefix = PrefixOf(scope.get<std::string>());
    if (!prefix.ok()) return wrong;
    prefixes.push_back(*prefix);
  }
  return prefixes;
}

absl::StatusOr<Rights> RightsOf(const nlohmann::json& entry) {
  if (!entry.is_object()) return InvalidArgument("it is not an object");
  const size_t known =
      entry.count("name") + entry.count("token") + entry.count("read") + entry.count("write");
  if (known != entry.size())
    return InvalidArgument(R"(it has a key other than "name", "token", "read" and "write")");
  const std::string token = TextAt(entry, "token");
  if (token.size() < kMinTokenBytes || !IsWord(token)) {
    return InvalidArgument("\"token\" needs {} or more ASCII characters, without spaces",
                           kMinTokenBytes);
  }
  const std::string owner = TextAt(entry, "name");
  if (owner.empty() || owner.size() > kMaxOwnerBytes || !IsWord(owner) ||
      owner.find('/') != std::string::npos || owner == token) {
    return InvalidArgument(
        "\"name\" needs 1 to {} ASCII characters, without spaces or slashes, and not the token",
        kMaxOwnerBytes);
  }
  ASSIGN_OR_RETURN(auto read, PrefixesAt(entry, "read"));
  ASSIGN_OR_RETURN(auto write, PrefixesAt(entry, "write"));
  return Rights(owner, std::move(read), std::move(write));
}

std::string TokenIn(std::string_view header) {
  const size_t space = std::min(header.find(' '), header.size());
  const std::string scheme = absl::AsciiStrToLower(std::string(header.substr(0, space)));
  std::string value(header.substr(space));
  absl::StripAsciiWhitespace(&value);
  if (scheme == "bearer") return value;
  std::string login;
  if (scheme != "basic" || !absl::Base64Unescape(value, &login)) return "";
  return login.substr(login.find(':') + 1);
}

}  // namespace

absl::StatusOr<Tokens> Tokens::Parse(std::string_view json) {
  nlohmann::json file;
  try {
    file = nlohmann::json::parse(json);
  } catch (const nlohmann::json::parse_error& error) {  // Its message quotes the file.
    const std::string_view before = json.substr(0, error.byte - 1);
    return InvalidArgument("it is not JSON, at line {}", std::ranges::count(before, '\n') + 1);
  } catch (const nlohmann::json::exception&) {
    return InvalidArgument("it is not JSON");
  }
  if (!file.is_object() || !file["tokens"].is_array() || file["tokens"].empty())
    return InvalidArgument("it needs a list, \"tokens\", with one entry or more");

  Tokens tokens;
  std::vector<Entry>& entries = tokens.entries_.emplace();
  std::set<std::string> seen;
  for (const nlohmann::json& entry : file["tokens"]) {
    const std::string label = fmt::format("entry {}", entries.size() + 1);
    ASSIGN_OR_RETURN(Rights rights, Annotate(RightsOf(entry), label));
    entries.push_back({TextAt(entry, "token"), std::move(rights)});
    if (!seen.insert(entries.back().token).second)
      return InvalidArgument("{}: an earlier entry has the same token", label);
  }
  return tokens;
}

absl::StatusOr<const Rights*> Tokens::Authenticate(std::string_view header) const {
  if (!entries_) return &Rights::All();
  if (header.empty()) return Unauthenticated("the server needs a token; set CALIBRANT_TOKEN");
  const std::string token = TokenIn(header);
  for (const Entry& entry : *entries_) {
    // It takes the same time however much of a token is right.
    if (token.size() == entry.token.size() &&
        gnutls_memcmp(token.data(), entry.token.data(), token.size()) == 0) {
      return &entry.rights;
    }
  }
  return Unauthenticated("the server does not know this token");
}

}  // namespace calibrant
