#pragma once

#include "command/command.hpp"

namespace fullwarp::compare {

[[nodiscard]] command::Feature feature();

}  // namespace fullwarp::compare
