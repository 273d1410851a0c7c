#include "jobs/agent/mps_client.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/descriptor.hpp"
#include "jobs/agent/shared/protocol.hpp"

namespace fullwarp::jobs::agent {

void leave_mps_for_own_device(const std::string& served, const std::string& chosen) {
  if (!served.empty() && !chosen.empty() && chosen != served && chosen != "0")
    ::setenv("CUDA_MPS_PIPE_DIRECTORY", kNoDaemonFolder, 1);
}

std::span<const abi::DriverCall> calls_that_mps_may_refuse() {
  using enum abi::DriverCall;
  static constexpr std::array kCalls{retain_primary_context,
                                     create_context_v2,
                                     create_context_v3,
                                     create_context_v4,
                                     load_module,
                                     load_module_data,
                                     load_module_data_with_options,
                                     load_fat_binary,
                                     module_function,
                                     load_library_data,
                                     load_library_file,
                                     library_module,
                                     kernel_function};
  return kCalls;
}

void note_if_refused_by_mps(int result, const std::string& folder) {
  // No connection, a failed request, a server that is not ready, too many clients, too many connections, and
  // dynamic parallelism.
  constexpr std::array kRefusals{805, 806, 807, 808, 809, 811};
  if (std::ranges::count(kRefusals, result) == 0) return;
  const Descriptor mark(
      ::open((folder + "/" + kRefusedByMpsFile).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
}

}  // namespace fullwarp::jobs::agent
