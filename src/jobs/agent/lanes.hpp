#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "jobs/agent/libraries.hpp"
#include "jobs/agent/shared/decision.hpp"

namespace fullwarp::jobs::agent {

/// The green contexts that kernels are moved to, each made at its first use. All throw `Unsupported`.
class Lanes {
 public:
  /// A stream on a lane, and an event to record there.
  struct Branch {
    void* stream = nullptr;
    void* joined = nullptr;
  };

  /// Every process makes the same split, and so agrees on which multiprocessors stay free.
  Lanes();
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;
  /// With all its branches.
  ~Lanes();

  [[nodiscard]] const LaneLayout& layout() const { return layout_; }
  [[nodiscard]] Branch new_branch(int lane, int priority);

 private:
  std::vector<abi::Multiprocessors> groups_;
  LaneLayout layout_;
  std::mutex mutex_;
  std::map<int, void*> green_contexts_;
  std::vector<Branch> branches_;
};

}  // namespace fullwarp::jobs::agent
