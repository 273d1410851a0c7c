#include "load/net/tls.hpp"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <cstdlib>
#include <new>
#include <string_view>

#include "base/files.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::load {
namespace {

/// OpenSSL is linked in, and knows only the paths of the system that built it.
void trust_system(SSL_CTX* context) {
  SSL_CTX_set_default_verify_paths(context);
  if (std::getenv("SSL_CERT_FILE") != nullptr || std::getenv("SSL_CERT_DIR") != nullptr) return;
  for (const char* bundle : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                             "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (SSL_CTX_load_verify_locations(context, bundle, nullptr) == 1) return;
  }
}

void trust_file(SSL_CTX* context, const std::string& path) {
  static_cast<void>(File::open(path));
  if (SSL_CTX_load_verify_locations(context, path.c_str(), nullptr) != 1)
    throw InvalidInput(printable(path) + ": it holds no certificate in PEM format");
}

}  // namespace

void TlsDeleter::operator()(ssl_st* session) const { SSL_free(session); }
void TlsDeleter::operator()(ssl_ctx_st* context) const { SSL_CTX_free(context); }

TlsContext::TlsContext(const Url& url, const TlsOptions& options) {
  // This system's openssl.cnf may name modules that a linked-in OpenSSL cannot load.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
  context_.reset(SSL_CTX_new(TLS_client_method()));
  SSL_CTX* context = context_.get();
  if (context == nullptr) throw Error("OpenSSL could not start");
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  // HTTP's own framing shows whether a reply is whole.
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);

  const std::string_view protocol = url.grpc ? "\x02h2" : "\x08http/1.1";
  SSL_CTX_set_alpn_protos(context, reinterpret_cast<const unsigned char*>(protocol.data()),
                          static_cast<unsigned>(protocol.size()));

  X509_VERIFY_PARAM* check = SSL_CTX_get0_param(context);
  if (X509_VERIFY_PARAM_set1_ip_asc(check, url.host.c_str()) != 1) {
    server_name_ = url.host;
    X509_VERIFY_PARAM_set_hostflags(check, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    X509_VERIFY_PARAM_set1_host(check, url.host.data(), url.host.size());
  }
  if (!options.insecure) {
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    options.ca_file ? trust_file(context, *options.ca_file) : trust_system(context);
  }
  ERR_clear_error();
}

TlsSession TlsContext::open(int descriptor) const {
  TlsSession session(SSL_new(context_.get()));
  if (!session || SSL_set_fd(session.get(), descriptor) != 1) throw std::bad_alloc();
  if (!server_name_.empty()) SSL_set_tlsext_host_name(session.get(), server_name_.c_str());
  SSL_set_connect_state(session.get());
  return session;
}

std::string explain_tls_failure(ssl_st* session) {
  const unsigned long error = ERR_peek_error();
  ERR_clear_error();
  if (ERR_GET_REASON(error) == SSL_R_CERTIFICATE_VERIFY_FAILED) {
    return fmt::format(
        "its certificate is not trusted ({}). Name its authority with --ca-file, or skip the check with "
        "--insecure",
        X509_verify_cert_error_string(SSL_get_verify_result(session)));
  }
  if (ERR_GET_REASON(error) == SSL_R_WRONG_VERSION_NUMBER)
    return "it does not speak TLS on that port. Try http:// or grpc://";
  const char* reason = ERR_reason_error_string(error);
  return reason == nullptr ? "TLS failed" : reason;
}

}  // namespace fullwarp::load
