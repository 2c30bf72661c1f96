// How a server proves who it is, and learns who is calling.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/access/tokens.h"

namespace calibrant {

// Paths. Each may be empty.
struct CredentialFiles {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string tokens;

  // Whether traffic is private, and every caller is known.
  bool secure() const { return !tls_cert.empty() && !(tokens.empty() && tls_client_ca.empty()); }
};

// In PEM. All are empty without TLS.
struct TlsCredentials {
  std::string cert;
  std::string key;
  std::string client_ca;  // Empty unless clients must show a certificate.
};

struct Credentials {
  // Errors name the flag.
  static absl::StatusOr<Credentials> Load(const CredentialFiles& files);

  TlsCredentials tls;
  Tokens tokens;
};

}  // namespace calibrant
