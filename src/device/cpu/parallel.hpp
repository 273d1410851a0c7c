#pragma once

#include <cstdint>
#include <functional>

namespace fullwarp::cpu {

inline constexpr int kMaxThreads = 1024;

/// Calls `task(index, worker)` for each index below `count`, in rising order of start, on at most `threads`
/// threads with the caller among them. `worker` is below `threads`, and no two tasks hold it at once.
/// A task must not throw, nor call `parallel_for`. Calls from several threads take turns.
void parallel_for(std::int64_t count, int threads, const std::function<void(std::int64_t, int)>& task);

}  // namespace fullwarp::cpu
