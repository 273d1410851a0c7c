#pragma once

#include <functional>
#include <string>
#include <vector>

#include "command/flags.hpp"
#include "report/catalog.hpp"

namespace fullwarp::command {

inline constexpr int kDone = 0;
inline constexpr int kFailed = 1;
inline constexpr int kCouldNotRun = 2;

struct Invocation {
  /// The path of this program, for starting its helpers.
  std::string executable;
  /// What follows the program's name.
  std::vector<std::string> arguments;
  report::Catalog catalog;

  [[nodiscard]] std::string command_line() const;
  [[nodiscard]] std::vector<std::string> after_dashes() const;
};

/// Runs a command whose flags have been read, and gives its exit status.
using Action = std::function<int(const Invocation&)>;

struct Command {
  const char* name;
  /// Empty for a helper that only fullwarp itself starts, which the help leaves out.
  const char* description;
  const char* example;
  Action (*declare)(Flags flags);
  /// What follows -- is not parsed, and is left for `Invocation::after_dashes`. So it is with --slurm too.
  bool takes_a_command = false;
};

/// All that a feature adds to the program.
struct Feature {
  std::vector<Command> commands;
  report::Provider results{};
};

/// A command that only fullwarp itself starts. `kWork` gets the words that follow --, and this program's
/// path.
template <void (*kWork)(const std::vector<std::string>& words, const std::string& fullwarp)>
[[nodiscard]] Command helper_command(const char* name) {
  // NOLINTNEXTLINE(performance-unnecessary-value-param): `Command` sets the signature.
  const auto declare = [](Flags /*flags*/) -> Action {
    return [](const Invocation& invocation) {
      kWork(invocation.after_dashes(), invocation.executable);
      return kDone;
    };
  };
  return {name, "", "", declare, true};
}

}  // namespace fullwarp::command
