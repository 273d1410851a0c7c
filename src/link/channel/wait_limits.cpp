#include "link/channel/wait_limits.hpp"

#include <filesystem>
#include <limits>

namespace fullwarp::link {

std::size_t count_process_threads() {
  std::error_code error;
  const std::filesystem::directory_iterator threads("/proc/self/task", error);
  return error ? std::numeric_limits<std::size_t>::max()
               : static_cast<std::size_t>(std::distance(threads, {}));
}

}  // namespace fullwarp::link
