#pragma once

#include <memory>
#include <optional>
#include <string>

#include "load/net/url.hpp"

struct ssl_st;      // NOLINT(readability-identifier-naming)
struct ssl_ctx_st;  // NOLINT(readability-identifier-naming)

namespace fullwarp::load {

struct TlsOptions {
  /// Trusted in place of the system's authorities.
  std::optional<std::string> ca_file;
  bool insecure = false;
};

struct TlsDeleter {
  void operator()(ssl_st* session) const;
  void operator()(ssl_ctx_st* context) const;
};

using TlsSession = std::unique_ptr<ssl_st, TlsDeleter>;

/// How to speak TLS with one server: whom to trust, and which name its certificate must have.
class TlsContext {
 public:
  /// Throws `InvalidInput` if the authorities cannot be read.
  TlsContext(const Url& url, const TlsOptions& options);

  [[nodiscard]] TlsSession open(int descriptor) const;

 private:
  std::unique_ptr<ssl_ctx_st, TlsDeleter> context_;
  /// Empty for an address, which must not be sent as a server name.
  std::string server_name_;
};

/// Why the last call on the session failed, with the remedy.
[[nodiscard]] std::string explain_tls_failure(ssl_st* session);

}  // namespace fullwarp::load
