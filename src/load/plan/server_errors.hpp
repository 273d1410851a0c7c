#pragma once

#include <optional>
#include <string>

#include "load/net/exchange.hpp"
#include "load/plan/spec.hpp"

// The messages for a failure before the clock starts: of the first connection, or of a request for metadata.
namespace fullwarp::load {

/// Hides the secrets in its detail. Throws `InvalidInput` for a TLS failure, which no retry would mend.
[[nodiscard]] RequestError checked_for_display(RequestError failure, const Spec& spec);

/// "http 404: no such model"
[[nodiscard]] std::string describe(const RequestError& failure);

/// The cause and the remedy, if the server is down, is not ready, or denies access. Empty for a failure that
/// concerns only the one request.
[[nodiscard]] std::optional<std::string> explain_server_error(const std::optional<RequestError>& failure,
                                                              const Url& url);

}  // namespace fullwarp::load
