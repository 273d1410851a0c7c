#include "command/command.hpp"

#include <algorithm>

#include "base/process.hpp"
#include "base/text.hpp"

namespace fullwarp::command {

std::string Invocation::command_line() const { return "fullwarp " + shell_line(arguments); }

std::vector<std::string> Invocation::after_dashes() const {
  const auto dashes = std::ranges::find(arguments, "--");
  return {dashes == arguments.end() ? dashes : dashes + 1, arguments.end()};
}

}  // namespace fullwarp::command
