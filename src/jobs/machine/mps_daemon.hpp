#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/child_process.hpp"
#include "base/descriptor.hpp"
#include "base/process_tree.hpp"
#include "jobs/machine/topology.hpp"

namespace fullwarp::jobs {

inline constexpr const char* kMpsProgram = "nvidia-cuda-mps-control";
inline constexpr const char* kMpsPipeVariable = "CUDA_MPS_PIPE_DIRECTORY";
inline constexpr const char* kMpsLogVariable = "CUDA_MPS_LOG_DIRECTORY";
inline constexpr const char* kMpsCapVariable = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";

/// Talks to one daemon, through NVIDIA's control program.
struct MpsControl {
  std::string program, pipe_folder;

  /// Empty if the daemon does not answer in time.
  [[nodiscard]] std::optional<std::string> ask(const std::string& command) const;
  [[nodiscard]] bool answers() const { return ask("get_server_list").has_value(); }

  /// Takes the work of the MPS clients among `processes` off the GPU, so that they can be signalled without
  /// harm to other clients.
  void terminate_clients(const Pids& processes) const;
};

/// A fatal GPU fault, which reaches every client of the device.
struct MpsFault {
  /// Empty if the log names no process.
  std::optional<pid_t> faulting_pid;
};

/// The hidden command that runs `monitor_mps_daemon`.
inline constexpr const char* kMpsMonitorCommand = "keep-mps";

/// An MPS daemon that serves one device. One of ours runs for as long as its lease is held, by the runner or
/// by any job: so it outlives a runner that is killed, and never outlives the jobs.
class MpsDaemon {
 public:
  /// The daemon that the user started, if it answers and serves the device. It is never stopped.
  [[nodiscard]] static std::unique_ptr<MpsDaemon> find_users(const std::string& program,
                                                             const DeviceInfo& device,
                                                             const std::vector<DeviceInfo>& installed);
  /// Starts one, or joins the one that still holds that lease. Throws `Unsupported`, saying why not.
  [[nodiscard]] static std::unique_ptr<MpsDaemon> start(const std::string& program, const DeviceInfo& device,
                                                        const std::filesystem::path& lease,
                                                        const std::string& fullwarp);

  MpsDaemon(MpsControl control, const std::filesystem::path& log_folder);
  MpsDaemon(const MpsDaemon&) = delete;
  MpsDaemon& operator=(const MpsDaemon&) = delete;
  ~MpsDaemon();

  [[nodiscard]] const MpsControl& control() const { return control_; }
  [[nodiscard]] bool is_ours() const { return lease_.is_open(); }
  /// The descriptor of the lease's lock. Negative for a daemon that the user started.
  [[nodiscard]] int lease() const { return lease_.get(); }
  /// Jobs will go on using it, so the destructor need not wait for it to stop.
  void leave_to_jobs() { waits_ = false; }

  /// A fault that the server has logged since the last call.
  [[nodiscard]] std::optional<MpsFault> new_fault();

 private:
  MpsControl control_;
  std::filesystem::path log_;
  std::uint64_t log_read_ = 0;
  Descriptor lease_;
  /// Empty unless this object started the daemon.
  std::optional<ChildProcess> monitor_;
  bool waits_ = true;
};

/// Starts a daemon, says "ready" or why not on standard output, and stops it once nobody holds the lease.
void monitor_mps_daemon(const std::string& program, const std::string& uuid,
                        const std::filesystem::path& lease);

}  // namespace fullwarp::jobs
