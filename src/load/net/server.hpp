#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <vector>

#include "load/net/tls.hpp"
#include "load/net/url.hpp"

namespace fullwarp::load {

struct Address {
  sockaddr_storage storage{};
  socklen_t size = 0;

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

/// How to reach a server.
struct Server {
  /// Looks the name up, once. Throws `InvalidInput`.
  Server(Url where, const TlsOptions& options);

  Url url;
  std::vector<Address> addresses;
  std::optional<TlsContext> tls;
};

/// The network interface by which this machine reaches a server.
struct Interface {
  std::string name;
  double bytes_per_s = 0;
};

/// Empty where the interface has no speed of its own, as loopback, Wi-Fi and virtual ones have not.
[[nodiscard]] std::optional<Interface> interface_towards(const Address& address);

}  // namespace fullwarp::load
