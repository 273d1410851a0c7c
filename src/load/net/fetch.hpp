#pragma once

#include <optional>
#include <string>

#include "load/net/exchange.hpp"
#include "load/net/server.hpp"

namespace fullwarp::load {

struct Fetched {
  std::string body;
  std::optional<RequestError> failure;
};

/// One request on a connection of its own, for a server's metadata.
[[nodiscard]] Fetched fetch(const Server& server, const Payload& payload, Nanos timeout);

}  // namespace fullwarp::load
