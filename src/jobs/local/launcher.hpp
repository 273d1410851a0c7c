#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/pipe.hpp"
#include "jobs/local/attempt.hpp"
#include "jobs/local/sharing.hpp"

namespace fullwarp::jobs {

/// The agent's shared library, which is built into the command so that no installation can lack it.
[[nodiscard]] std::string_view agent_library();

/// `where_unknown` traces only the jobs that have no good profile yet.
enum class Tracing : std::uint8_t { where_unknown, totals, timeline };

struct LaunchOptions {
  /// The path of this program, which also runs the monitors.
  std::string fullwarp;
  /// Empty to send the jobs' output to standard error.
  std::filesystem::path logs;
  Tracing tracing = Tracing::where_unknown;
  /// Set where another runner would start them again, as under Slurm.
  bool jobs_end_with_runner = false;
};

/// Starts attempts, each with the variables that put it in its place, and tells when they end.
class Launcher {
 public:
  Launcher(const ResourceModel& resources, LaunchOptions options, std::filesystem::path own_folder,
           Reporter& reporter);

  /// A file in the logs' folder that no other job has. Every runner of the batch gives the same.
  [[nodiscard]] std::string log_of(JobId job);

  /// The attempt has its folder, place and limits. `daemon` may be null.
  void start(JobId id, const std::string& log, const MpsDaemon* daemon, Attempt& attempt);

  /// Waits up to `limit` for monitors to end, and gives their ids.
  [[nodiscard]] std::vector<pid_t> wait(Seconds limit) const;

 private:
  void add_agent(JobId job, Attempt& attempt, Variables& variables);
  [[nodiscard]] const MpsDaemon* usable_daemon(const Job& job, const DeviceInfo& device,
                                               const MpsDaemon* daemon);

  const ResourceModel* resources_;
  LaunchOptions options_;
  std::filesystem::path own_folder_;
  Reporter* reporter_;
  /// Set when the first job on a GPU starts. It holds no variables if the agent cannot be used.
  std::optional<Variables> injection_;
  std::map<JobId, std::string> log_names_;
  std::map<std::string, int> copies_by_log_name_;
  /// Each monitor writes its id there as it ends.
  Pipe exits_ = make_pipe(O_NONBLOCK);
};

}  // namespace fullwarp::jobs
