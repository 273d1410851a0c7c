#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "jobs/agent/libraries.hpp"

namespace fullwarp::jobs::agent {

/// Follows the driver's allocation calls, to know the most that the process held.
class AllocationTracker {
 public:
  [[nodiscard]] static std::vector<abi::DriverCall> watched_calls();

  /// For a call that has returned.
  void note(abi::DriverCall id, const abi::ApiCall& call);

  [[nodiscard]] std::int64_t peak_bytes() const { return peak_bytes_; }
  /// Its last allocation failed.
  [[nodiscard]] bool ran_out() const { return ran_out_; }
  /// An allocation failed, and none of that size has succeeded since.
  [[nodiscard]] bool lacked_memory() const { return ran_out_ || unmet_bytes_ > 0; }

 private:
  void add(std::uint64_t address, std::uint64_t bytes);
  void remove(std::uint64_t address, std::uint64_t range_bytes);

  std::mutex mutex_;
  std::map<std::uint64_t, std::int64_t> bytes_by_address_;
  std::int64_t held_bytes_ = 0;
  std::atomic<std::int64_t> peak_bytes_ = 0;
  std::atomic<std::uint64_t> unmet_bytes_ = 0;
  std::atomic<bool> ran_out_ = false;
};

}  // namespace fullwarp::jobs::agent
