#include "jobs/agent/stream_guard.hpp"

#include <algorithm>
#include <array>
#include <chrono>

#include "device/gpu/tool_abi.hpp"

namespace fullwarp::jobs::agent {
namespace {

/// The legacy stream is ordered with other streams too.
bool are_ordered(const void* first, const void* second) {
  return first == second || first == gpu::abi::kLegacyStream || second == gpu::abi::kLegacyStream;
}

}  // namespace

bool StreamGuard::enter(const void* stream, bool wants_to_move) {
  const auto conflicts = [&](const ActiveCall& other) { return are_ordered(stream, other.stream); };
  const auto no_conflicting_move = [&] {
    return std::ranges::none_of(active_calls_,
                                [&](const ActiveCall& other) { return other.moves && conflicts(other); });
  };
  std::unique_lock lock(mutex_);
  // A move takes microseconds, unless the driver's queue is full. Giving up would break the order.
  move_ended_.wait(lock, no_conflicting_move);
  const bool moves = wants_to_move && !is_closed_ && std::ranges::none_of(active_calls_, conflicts);
  active_calls_.push_back({stream, moves});
  return moves;
}

void StreamGuard::leave(const void* stream, bool may_move) {
  const std::scoped_lock lock(mutex_);
  const auto own = std::ranges::find(active_calls_, ActiveCall{stream, may_move});
  if (own != active_calls_.end()) active_calls_.erase(own);
  if (may_move) move_ended_.notify_all();
}

void StreamGuard::close(bool is_exiting) {
  constexpr std::chrono::seconds kLongestWait(5);
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  const auto none_moves = [&] { return std::ranges::none_of(active_calls_, &ActiveCall::moves); };
  while (!move_ended_.wait_for(lock, kLongestWait, none_moves) && !is_exiting) {
  }
}

bool may_queue_work(std::string_view function) {
  // An event or a wait that falls inside a move acts as if it had come just before or just after the launch,
  // and either is a valid order for two threads.
  constexpr std::array kHarmless{"Get",         "Query",        "Synchronize",   "IsCapturing",
                                 "cuEvent",     "WaitEvent",    "Current",       "cuOccupancy",
                                 "cuTensorMap", "SetAttribute", "ThreadExchange"};
  return std::ranges::none_of(
      kHarmless, [&](const char* part) { return function.find(part) != std::string_view::npos; });
}

}  // namespace fullwarp::jobs::agent
