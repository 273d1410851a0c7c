#include "jobs/machine/mps_control.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "base/child_process.hpp"
#include "base/text.hpp"

namespace fullwarp::jobs {
namespace {

std::vector<pid_t> ids_in(const std::optional<std::string>& answer) {
  std::vector<pid_t> ids;
  if (!answer) return ids;
  for (const std::string_view line : split(*answer, '\n')) {
    if (const pid_t id = std::atoi(std::string(line).c_str()); id > 0) ids.push_back(id);
  }
  return ids;
}

}  // namespace

std::optional<std::string> MpsControl::ask(const std::string& command) const {
  const CapturedOutput answer =
      run_uninterrupted({program}, {{kMpsPipeVariable, pipe_folder}}, command + "\n", Seconds(15));
  return answer.succeeded ? std::optional(answer.output) : std::nullopt;
}

void MpsControl::terminate_clients(const Pids& processes) const {
  for (const pid_t server : ids_in(ask("get_server_list"))) {
    for (const pid_t client : ids_in(ask(fmt::format("get_client_list {}", server)))) {
      if (processes.contains(client))
        static_cast<void>(ask(fmt::format("terminate_client {} {}", server, client)));
    }
  }
}

// Drivers word it differently, as in "Client {PID: 4567, Context ID: 1} encountered a fatal GPU error".
std::optional<MpsFault> find_fault(std::string_view log) {
  std::optional<MpsFault> fault;
  for (const std::string_view whole : split(log, '\n')) {
    // Each line starts with the time and the server's own id, in brackets.
    const std::string line = to_lower(whole.substr(whole.starts_with('[') ? whole.find(']') + 1 : 0));
    const auto has = [&](std::string_view words) { return line.find(words) != std::string::npos; };
    if (!has("fatal") && !has(" fault")) continue;
    fault.emplace();
    const std::size_t digits = line.find_first_of("123456789", line.find("client"));
    if (digits != std::string::npos && (has("encountered") || has("trigg") || has("caused")))
      return MpsFault{std::atoi(&line[digits])};
  }
  return fault;
}

}  // namespace fullwarp::jobs
