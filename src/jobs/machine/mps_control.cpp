#include "jobs/machine/mps_control.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "base/descriptor.hpp"
#include "base/memory_file.hpp"
#include "base/pipe.hpp"
#include "base/process.hpp"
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

// Not by a `Supervisor`: that would take the caller's other children for its own, and stop at Ctrl-C.
std::optional<std::string> MpsControl::ask(const std::string& command) const {
  constexpr double kLimitSeconds = 15;
  auto [output, its_end] = make_pipe();
  const pid_t child = spawn({program}, {{kMpsPipeVariable, pipe_folder}},
                            {memory_file(command + "\n").get(), its_end.get(), -1}, true);
  its_end = {};

  std::string answer;
  std::array<char, 4096> buffer{};
  const double deadline = monotonic_seconds() + kLimitSeconds;
  for (ssize_t count = 1; count > 0;) {
    pollfd ready{output.get(), POLLIN, 0};
    if (monotonic_seconds() > deadline) {
      ::kill(-child, SIGKILL);
      break;
    }
    if (::poll(&ready, 1, 100) <= 0) continue;
    count = ::read(output.get(), buffer.data(), buffer.size());
    if (count > 0) answer.append(buffer.data(), static_cast<std::size_t>(count));
  }
  int status = 0;
  return ::waitpid(child, &status, 0) == child && status == 0 ? std::optional(answer) : std::nullopt;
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
