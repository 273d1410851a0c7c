#include "compare/setup_line.hpp"

#include <fmt/core.h>

#include "base/secrets.hpp"
#include "base/shell_state.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::compare {
namespace {

/// Nobody sees a setup's output, so this is never what the line is for.
bool only_prints(const ShellPipeline& pipeline) {
  const ShellCommand& command = pipeline.stages.front();
  return pipeline.stages.size() == 1 && !command.has_redirection && command.substitutions.empty() &&
         (command.program() == "echo" || command.program() == "pwd");
}

}  // namespace

void refuse_lost_shell_state(const char* flag, const std::string& line) {
  ShellList list = parse_shell(line).list;
  while (!list.empty() && only_prints(list.back())) list.pop_back();
  if (!ends_in_state_change(list)) return;
  throw InvalidInput(fmt::format(
      "the change to the shell in {} {} would not reach the commands, since each has a shell of its "
      "own. Make it before you start fullwarp, put it before each command with &&, or use --env. Run "
      "a script that only makes things with `bash FILE`",
      flag, quote(hide_secrets(line))));
}

}  // namespace fullwarp::compare
