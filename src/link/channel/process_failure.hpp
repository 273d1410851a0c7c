#pragma once

#include <atomic>

namespace fullwarp::link {

/// Set when the process is exiting after an error. The messages that it drops then count as unfinished,
/// though an orderly exit, such as Python's, releases them.
inline std::atomic<bool> is_process_failing{false};

}  // namespace fullwarp::link
