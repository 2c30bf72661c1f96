#include "server/access/credentials.h"

#include <gnutls/gnutls.h>

#include "absl/cleanup/cleanup.h"
#include "common/name.h"
#include "common/small_file.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

std::string Label(const char* flag, const std::string& path) {
  return fmt::format("{} {}", flag, Printable(path));
}

// An error leaves the path out, in case the secret itself was passed in its place.
absl::StatusOr<std::string> ReadIfGiven(const char* flag, const std::string& path) {
  return path.empty() ? std::string() : Annotate(ReadSmallFile(path), Label(flag, "FILE"));
}

gnutls_datum_t Datum(std::string& pem) {
  return {reinterpret_cast<unsigned char*>(pem.data()), static_cast<unsigned>(pem.size())};
}

// gRPC and libmicrohttpd would only say that they cannot listen.
absl::Status CheckUsable(TlsCredentials tls, const CredentialFiles& files) {
  gnutls_certificate_credentials_t trial = nullptr;
  if (gnutls_certificate_allocate_credentials(&trial) != 0) return Internal("GnuTLS cannot start");
  const absl::Cleanup release = [&] { gnutls_certificate_free_credentials(trial); };
  const gnutls_datum_t cert = Datum(tls.cert);
  const gnutls_datum_t key = Datum(tls.key);
  if (const int code = gnutls_certificate_set_x509_key_mem(trial, &cert, &key, GNUTLS_X509_FMT_PEM);
      code < 0) {
    return InvalidArgument("{} and {} are not a certificate and its key, in PEM: {}",
                           Label("--tls-cert", files.tls_cert), Label("--tls-key", files.tls_key),
                           gnutls_strerror(code));
  }
  const gnutls_datum_t ca = Datum(tls.client_ca);
  if (ca.size > 0 && gnutls_certificate_set_x509_trust_mem(trial, &ca, GNUTLS_X509_FMT_PEM) <= 0) {
    return InvalidArgument("{} holds no certificate in PEM",
                           Label("--tls-client-ca", files.tls_client_ca));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Credentials> Credentials::Load(const CredentialFiles& files) {
  if (files.tls_cert.empty() != files.tls_key.empty() ||
      (files.tls_cert.empty() && !files.tls_client_ca.empty())) {
    return InvalidArgument("TLS needs both --tls-cert and --tls-key");
  }
  Credentials credentials;
  TlsCredentials& tls = credentials.tls;
  ASSIGN_OR_RETURN(tls.cert, ReadIfGiven("--tls-cert", files.tls_cert));
  ASSIGN_OR_RETURN(tls.key, ReadIfGiven("--tls-key", files.tls_key));
  ASSIGN_OR_RETURN(tls.client_ca, ReadIfGiven("--tls-client-ca", files.tls_client_ca));
  if (!files.tls_cert.empty()) RETURN_IF_ERROR(CheckUsable(tls, files));
  if (files.tokens.empty()) return credentials;
  ASSIGN_OR_RETURN(const std::string json, ReadIfGiven("--tokens", files.tokens));
  ASSIGN_OR_RETURN(credentials.tokens,
                   Annotate(Tokens::Parse(json), Label("--tokens", files.tokens)));
  return credentials;
}

}  // namespace calibrant
