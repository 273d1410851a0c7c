#include "core/process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "core/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {
namespace {

using Clock = std::chrono::steady_clock;

std::vector<char*> argv_of(const std::vector<std::string>& command) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  return argv;
}

std::optional<pid_t> spawn_writing_to(int descriptor, const std::vector<std::string>& command) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, descriptor, STDOUT_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int status =
      ::posix_spawnp(&child, command.front().c_str(), &actions, nullptr, argv_of(command).data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  return status == 0 ? std::optional(child) : std::nullopt;
}

/// Empty if the time or the size runs out before the writer closes its end.
std::optional<std::string> read_to_end(int descriptor, Seconds limit) {
  const auto start = Clock::now();
  std::string text;
  std::array<char, 4096> chunk{};
  while (text.size() < kMiB) {
    const Milliseconds left = limit - (Clock::now() - start);
    pollfd readable{descriptor, POLLIN, 0};
    if (left.count() <= 0) break;
    if (::poll(&readable, 1, static_cast<int>(left.count()) + 1) <= 0) continue;
    const ssize_t count = ::read(descriptor, chunk.data(), chunk.size());
    if (count == 0) return text;
    if (count > 0) text.append(chunk.data(), static_cast<std::size_t>(count));
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> output_of(const std::vector<std::string>& command, Seconds limit) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return std::nullopt;
  const std::optional<pid_t> child = spawn_writing_to(ends[1], command);
  ::close(ends[1]);
  const std::optional<std::string> text = child ? read_to_end(ends[0], limit) : std::nullopt;
  ::close(ends[0]);
  if (!child) return std::nullopt;
  if (!text) ::kill(*child, SIGKILL);
  int status = 0;
  while (::waitpid(*child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0 ? text : std::nullopt;
}

void replace_process(const std::vector<std::string>& command) {
  ::execvp(command.front().c_str(), argv_of(command).data());
  throw Unsupported(
      fmt::format("cannot run {}: {}", quote(command.front()), std::generic_category().message(errno)));
}

}  // namespace fullwarp
