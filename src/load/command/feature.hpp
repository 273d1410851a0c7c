#pragma once

#include "command/command.hpp"

namespace fullwarp::load {

[[nodiscard]] command::Feature feature();

}  // namespace fullwarp::load
