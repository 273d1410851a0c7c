#pragma once

#include "command/command.hpp"

namespace fullwarp::verify {

[[nodiscard]] command::Feature feature();

}  // namespace fullwarp::verify
