#include "base/process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "base/supervisor.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {
namespace {

std::vector<char*> argv_of(const std::vector<std::string>& command) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  return argv;
}

std::vector<std::string> environment_with(const Variables& variables) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  for (const auto& [name, value] : variables) {
    const std::string start = name + "=";
    std::erase_if(entries, [&](const std::string& entry) { return entry.starts_with(start); });
    entries.push_back(start + value);
  }
  return entries;
}

}  // namespace

pid_t spawn(const std::vector<std::string>& command, const Variables& variables, int output, int errors) {
  return spawn(command, variables, {-1, output, errors}, false);
}

pid_t spawn(const std::vector<std::string>& command, const Variables& variables,
            const std::vector<int>& descriptors, bool in_own_session) {
  const std::vector<std::string> environment =
      variables.empty() ? std::vector<std::string>() : environment_with(variables);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  // Copies above all the targets, so that filling one target cannot close the source of the next.
  const auto count = static_cast<int>(descriptors.size());
  std::vector<Descriptor> copies;
  for (int target = 0; target < count; ++target) {
    const int source = descriptors[static_cast<std::size_t>(target)];
    if (source >= 0) {
      ::posix_spawn_file_actions_adddup2(
          &actions, copies.emplace_back(::fcntl(source, F_DUPFD_CLOEXEC, count)).get(), target);
    } else {
      ::posix_spawn_file_actions_addopen(&actions, target, "/dev/null",
                                         target == STDIN_FILENO ? O_RDONLY : O_WRONLY, 0);
    }
  }

  // We ignore these two, and a child would inherit that: `yes | head` must end as it does in a shell.
  sigset_t restored;
  ::sigemptyset(&restored);
  for (const int signal : {SIGPIPE, SIGXFSZ}) ::sigaddset(&restored, signal);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigdefault(&attributes, &restored);
  sigset_t none;
  ::sigemptyset(&none);
  ::posix_spawnattr_setsigmask(&attributes, &none);
  constexpr short kAlways = POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK;
  ::posix_spawnattr_setflags(&attributes, in_own_session ? kAlways | POSIX_SPAWN_SETSID : kAlways);

  pid_t child = 0;
  const int status =
      ::posix_spawnp(&child, command.front().c_str(), &actions, &attributes, argv_of(command).data(),
                     variables.empty() ? environ : argv_of(environment).data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (status != 0) throw Unsupported("could not start: " + std::generic_category().message(status));
  return child;
}

std::optional<std::string> find_program(const std::string& name) {
  const auto runs = [](const std::string& path) {
    std::error_code unreadable;
    return ::access(path.c_str(), X_OK) == 0 && !std::filesystem::is_directory(path, unreadable);
  };
  if (name.find('/') != std::string::npos) return runs(name) ? std::optional(name) : std::nullopt;
  const char* folders = std::getenv("PATH");
  for (const std::string_view folder : split(folders == nullptr ? "" : folders, ':')) {
    if (std::string path = fmt::format("{}/{}", folder.empty() ? "." : folder, name); runs(path)) return path;
  }
  return std::nullopt;
}

std::optional<std::string> output_of(const std::vector<std::string>& command, Seconds limit) {
  std::string text;
  const Launch launch{.words = command, .timeout = limit, .on_output = [&](std::string_view bytes) {
                        keep_tail(text, bytes, kMiB);
                      }};
  return Supervisor().run(launch).failure ? std::nullopt : std::optional(text);
}

void replace_process(const std::vector<std::string>& command) {
  ::execvp(command.front().c_str(), argv_of(command).data());
  throw Unsupported(
      fmt::format("cannot run {}: {}", quote(command.front()), std::generic_category().message(errno)));
}

}  // namespace fullwarp
