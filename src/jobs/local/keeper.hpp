#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/process.hpp"
#include "jobs/machine/mps_control.hpp"

// Each job runs under a keeper: a small process of ours that waits for all of the job's processes, enforces
// its time limit, and writes down how it ended. Keepers outlive the runner, which is what lets a batch
// resume.
namespace fullwarp::jobs {

/// The hidden command that runs `keep_job`.
inline constexpr const char* kKeeperCommand = "keep-job";

struct Orders {
  std::filesystem::path folder;
  std::string directory;
  /// Empty for the runner's own standard error.
  std::string log;
  std::optional<Seconds> timeout;
  /// Its pipe folder is empty without MPS.
  MpsControl mps;
  Variables environment;
  std::vector<std::string> words;
  bool ends_with_runner = false;
};

/// What a keeper has to tell. A later release may read it, so fields are only ever added.
struct KeeperReport {
  /// Of the job's command, which leads a session of its own.
  std::int64_t pid = 0;
  std::int64_t keeper_pid = 0;
  /// On CLOCK_MONOTONIC. The job is over once it has an end.
  double start_s = 0;
  std::optional<double> end_s;
  /// 128 and the signal's number, if one ended it.
  std::optional<std::int64_t> exit_code;
  bool timed_out = false, cancelled = false;
  /// Its command has ended, and these go on.
  std::vector<std::string> stragglers;
  std::optional<std::string> why_not_started;
  double cpu_s = 0;
  std::optional<std::int64_t> host_bytes;
  /// Every process that it was seen to have.
  std::vector<std::string> pids;

  static void fields(auto& self, auto field) {
    field("pid", self.pid);
    field("keeper_pid", self.keeper_pid);
    field("start_s", self.start_s);
    field("end_s", self.end_s);
    field("exit_code", self.exit_code);
    field("timed_out", self.timed_out);
    field("cancelled", self.cancelled);
    field("stragglers", self.stragglers);
    field("why_not_started", self.why_not_started);
    field("cpu_s", self.cpu_s);
    field("host_bytes", self.host_bytes);
    field("pids", self.pids);
  }
};

/// The keeper writes its id to `doorbell` as it ends, and holds `mps_lease`, if that is not negative.
[[nodiscard]] pid_t start_keeper(const std::string& fullwarp, const Orders& orders, int doorbell,
                                 int mps_lease);

/// Whether the keeper of that folder, or any process of its job that kept its descriptors, still runs.
[[nodiscard]] bool is_alive(const std::filesystem::path& folder);
/// Its keeper has written its end, or nothing of it lives.
[[nodiscard]] bool is_over(const std::filesystem::path& folder);
[[nodiscard]] std::optional<KeeperReport> read_report(const std::filesystem::path& folder);
/// If its keeper has been killed, signals the job's own process group, which is all that is left to find.
void signal_unkept_job(const std::filesystem::path& folder, int signal);
/// Has the job ended as at a timeout. It returns at once.
void cancel_job(const std::filesystem::path& folder);

/// The keeper's whole life.
void keep_job();

}  // namespace fullwarp::jobs
