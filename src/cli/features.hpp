#pragma once

#include <vector>

#include "command/command.hpp"

namespace fullwarp::cli {

/// In the order of the help, and of a report's sections.
[[nodiscard]] std::vector<command::Feature> features();

[[nodiscard]] report::Catalog catalog_of(const std::vector<command::Feature>& all);

extern const command::Command kReportCommand;
extern const command::Command kCompletionCommand;

}  // namespace fullwarp::cli
