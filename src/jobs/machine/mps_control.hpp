#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "base/process_tree.hpp"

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

/// The first fault in a part of an MPS server's log.
[[nodiscard]] std::optional<MpsFault> find_fault(std::string_view log);

}  // namespace fullwarp::jobs
