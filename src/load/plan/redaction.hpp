#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "load/plan/spec.hpp"

// Keys never reach a record: not by the command line, nor by a server that repeats them in an error.
namespace fullwarp::load {

[[nodiscard]] std::vector<std::string> redact_arguments(std::vector<std::string> arguments);

/// A server's error message as one short line, without the spec's keys.
[[nodiscard]] std::string redact_server_error(std::string_view body, const Spec& spec);

}  // namespace fullwarp::load
