#pragma once

#include <functional>
#include <string>
#include <vector>

#include "attention/sweep/peers.hpp"
#include "cli/flags.hpp"

namespace fullwarp::cli {

inline constexpr int kDone = 0;
inline constexpr int kFailed = 1;
inline constexpr int kCouldNotRun = 2;

struct Invocation {
  /// The words that start this program again.
  std::vector<std::string> program;
  /// The path of the plain command: the Python module lacks `load`, `profile` and `run`. Empty if Python
  /// cannot find it.
  std::string executable;
  /// What follows the program's name.
  std::vector<std::string> arguments;
  /// PyTorch's back ends on that device, with so many threads. Throws `Unsupported`, saying what to
  /// install. In the plain command it may start the same command line again inside Python, so a command
  /// calls it before it reads a pipe or writes anything.
  std::function<attn::Peers(Device, int threads)> load_peers;

  [[nodiscard]] std::string command_line() const;
  [[nodiscard]] std::vector<std::string> after_dashes() const;
  /// The words that start the other end of `link bench`.
  [[nodiscard]] std::vector<std::string> link_reader() const;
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

extern const Command kSurveyCommand;
extern const Command kAttentionCommand;
extern const Command kVerifyCommand;
extern const Command kProbeWorkerCommand;
extern const Command kCompareCommand;
extern const Command kLinkCommand;
extern const Command kLinkBenchCommand;
extern const Command kLinkReaderCommand;
extern const Command kReportCommand;
extern const Command kCompletionCommand;
/// These are in the plain command alone: the libraries of `load` cannot be part of a Python module, and a
/// batch's keepers must start at once.
extern const Command kLoadCommand;
extern const Command kProfileCommand;
extern const Command kRunCommand;
extern const Command kJobKeeperCommand;
extern const Command kMpsKeeperCommand;
extern const Command kDemoJobCommand;
extern const Command kSlurmWorkerCommand;
extern const Command kLoadLeaderCommand;
extern const Command kLoadClientCommand;

/// The whole program: it prints every error itself.
[[nodiscard]] int run(const Invocation& invocation, const std::vector<Command>& more_commands = {});

/// Equal for the command and a Python module that were built alike.
[[nodiscard]] std::string build_name();

}  // namespace fullwarp::cli
