#include "share/jobs/shell_state.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/secrets.hpp"
#include "core/shell_state.hpp"
#include "core/text.hpp"

namespace fullwarp::share {

std::optional<std::string> objection_to_state_change(std::string_view line, const ShellList& list) {
  if (!ends_in_state_change(list)) return std::nullopt;
  const bool may_hold_work = std::ranges::any_of(list, [](const ShellPipeline& pipeline) {
    const std::string_view program = pipeline.stages.front().program();
    return program == "source" || program == "." || program == "eval";
  });
  return fmt::format(
      "{} {}would do nothing for the other jobs, since each has a shell of its own. Put it before each "
      "command with &&, or do it before you start fullwarp{}",
      quote(hide_secrets(line)), list.size() > 1 ? "ends in a command that " : "",
      may_hold_work ? ". If it is itself the job, run it with bash" : "");
}

}  // namespace fullwarp::share
