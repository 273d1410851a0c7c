#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "jobs/agent/lanes.hpp"

namespace fullwarp::jobs::agent {

/// What the agent keeps for one of the job's streams. All throw `Unsupported`.
class Track {
 public:
  Track() = default;
  Track(const Track&) = delete;
  Track& operator=(const Track&) = delete;
  ~Track();

  /// Keeps the job from queueing far ahead, since a kernel's lane is chosen when it is launched. `seconds` is
  /// what the launch that comes next will take. Any thread may call it. False if the stream has stalled.
  [[nodiscard]] bool pace(void* stream, double seconds);

  /// Gives a stream on the lane that waits for all that `stream` holds now. Until `join`, no other thread
  /// may.
  [[nodiscard]] void* fork(void* stream, Lanes& lanes, int lane);
  /// `stream` waits for the lane.
  void join(void* stream) const;

 private:
  struct Mark {
    void* event;
    /// The work that was launched before it.
    double work_s;
  };

  void wait_for_oldest_mark();

  void* forked_ = nullptr;
  std::map<int, Lanes::Branch> branches_;
  Lanes::Branch in_use_;

  std::mutex pacing_;
  std::deque<Mark> marks_;
  std::vector<void*> spare_events_;
  double work_s_ = 0;
  std::atomic<bool> has_stalled_ = false;
};

/// Whether work on the stream goes into a graph, and not to the device.
[[nodiscard]] bool is_capturing(void* stream);

}  // namespace fullwarp::jobs::agent
