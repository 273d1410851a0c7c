#pragma once

#include "command/command.hpp"

namespace fullwarp::attn {

[[nodiscard]] command::Feature feature();

}  // namespace fullwarp::attn
