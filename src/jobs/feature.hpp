#pragma once

#include "command/command.hpp"

namespace fullwarp::jobs {

[[nodiscard]] command::Feature feature();

extern const command::Command kProfileCommand;
extern const command::Command kRunCommand;

}  // namespace fullwarp::jobs
