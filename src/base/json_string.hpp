#pragma once

#include <string>

namespace fullwarp {

/// The text as a JSON string, in quotes. It spares a unit the heavy json.hpp.
[[nodiscard]] std::string json_string(const std::string& text);

}  // namespace fullwarp
