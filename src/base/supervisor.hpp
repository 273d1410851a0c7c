#pragma once

#include <chrono>
#include <csignal>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "base/process.hpp"
#include "base/process_tree.hpp"
#include "base/units.hpp"

namespace fullwarp {

/// A program to run. Its standard input is empty.
struct Launch {
  /// The first is looked up on PATH.
  std::vector<std::string> words;
  /// Set on top of this process's own.
  Variables environment{};
  std::optional<Seconds> timeout{};
  /// Each gets the stream's bytes as they come. Both streams are pipes even without them, since programs
  /// such as grep and tar skip their work when they find /dev/null.
  std::function<void(std::string_view)> on_output{}, on_errors{};
  /// What it starts in the background then lives on, until the supervisor ends.
  bool may_leave_processes = false;
  /// The time limit then starts again with each piece of standard output.
  bool output_renews_timeout = false;
};

struct Ending {
  /// Empty on success; else how it ended, such as "exited with status 3".
  std::optional<std::string> failure;
  /// It succeeded, but background jobs of its own were still running, and were ended.
  bool left_jobs = false;
  std::chrono::system_clock::time_point started{};
  Seconds wall{};
  /// Of its largest process. Linux counts our own memory in, so a smaller peak is unknown.
  std::optional<std::size_t> peak_bytes;
  /// The last lines of its standard error.
  std::string error_tail;
};

/// Runs programs to their end, one at a time. When a program fails, runs out of time or is interrupted,
/// every process that it started is ended, daemons included. Children stay in our process
/// group, so that Ctrl-C, Ctrl-Z and sudo's prompt work as in a shell.
class Supervisor {
 public:
  Supervisor();
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  /// Ends whatever the programs left running.
  ~Supervisor();

  /// Throws `Interrupted` if a signal comes while it runs.
  [[nodiscard]] Ending run(const Launch& launch);

 private:
  class RunningProgram;

  void wait_for(RunningProgram& child, const Launch& launch);

  /// SIGCHLD makes it readable.
  Descriptor wake_;
  int outer_wake_;
  struct sigaction outer_action_{};
  /// Pipes that background processes still write to. Closing one would kill its writer.
  std::vector<Descriptor> background_pipes_;
  std::vector<char> buffer_;
  /// It is last, so that the background processes end before their pipes close.
  Subreaper subreaper_;
};

/// This process's peak memory, or 0 if it is unknown. getrusage's figure would include the parent's peak.
[[nodiscard]] std::size_t own_peak_bytes();

}  // namespace fullwarp
