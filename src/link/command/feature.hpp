#pragma once

#include "command/command.hpp"

namespace fullwarp::link {

[[nodiscard]] command::Feature feature();

extern const command::Command kLinkBenchCommand;
extern const command::Command kLinkReaderCommand;

}  // namespace fullwarp::link
