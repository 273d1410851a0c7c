#pragma once

#include "command/command.hpp"

namespace fullwarp::survey {

[[nodiscard]] command::Feature feature();

}  // namespace fullwarp::survey
