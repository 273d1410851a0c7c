#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fullwarp::verify {

/// The transports of the channels that NCCL's INFO log lists, such as "P2P/direct pointer" or
/// "NET/Socket, SHM/direct". Empty if it lists none.
[[nodiscard]] std::optional<std::string> transport_in(std::string_view log);

}  // namespace fullwarp::verify
