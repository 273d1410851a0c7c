#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "jobs/agent/libraries.hpp"
#include "jobs/agent/shared/decision.hpp"

namespace fullwarp::jobs::agent {

/// The green contexts that kernels are moved to, each made at its first use. All throw `Unsupported`.
class GreenContexts {
 public:
  /// A stream of a green context, and an event to record there.
  struct GreenStream {
    void* stream = nullptr;
    void* joined = nullptr;
  };

  /// Every process makes the same split, and so agrees on which multiprocessors stay free.
  GreenContexts();
  GreenContexts(const GreenContexts&) = delete;
  GreenContexts& operator=(const GreenContexts&) = delete;
  /// It destroys their streams too.
  ~GreenContexts();

  [[nodiscard]] const SmGroupLayout& layout() const { return layout_; }
  /// In the context of the device's first `groups` groups of multiprocessors.
  [[nodiscard]] GreenStream new_stream(int groups, int priority);

 private:
  std::vector<abi::Multiprocessors> groups_;
  SmGroupLayout layout_;
  std::mutex mutex_;
  std::map<int, void*> contexts_;
  std::vector<GreenStream> streams_;
};

}  // namespace fullwarp::jobs::agent
