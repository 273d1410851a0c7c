#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "jobs/agent/shared/decision.hpp"
#include "jobs/agent/shared/kernel_profile.hpp"

namespace fullwarp::jobs {

/// The memory that the runner shares with the agents on one device: a slot for each job, which all its
/// processes share, and the kernels' profiles. It has no lock, and every entry expires, so that a process
/// that dies holds up no other. Times are on CLOCK_MONOTONIC.
class SteeringTable {
 public:
  static constexpr int kSlots = 64;

  /// Makes a new one, for the runner. Throws `Error`.
  explicit SteeringTable(std::vector<KernelProfile> profiles);
  /// An agent's view of the one at that `address`. Throws `Error` if it is gone.
  explicit SteeringTable(const std::string& address);
  SteeringTable(const SteeringTable&) = delete;
  SteeringTable& operator=(const SteeringTable&) = delete;
  ~SteeringTable();

  [[nodiscard]] std::string address() const;
  [[nodiscard]] std::span<const KernelProfile> profiles() const;

  // The runner's side.
  void assign_slot(int slot, bool is_latency);
  void set_time_left(int slot, double seconds);
  /// An agent does it too, when its process exits.
  void release_slot(int slot);
  /// The batch has more than one job left.
  void expect_neighbours(std::int64_t now_ns);

  // An agent's side.
  void mark_alive(int slot, std::int64_t now_ns);
  void post_request(int slot, double requested_share, std::int64_t now_ns);
  [[nodiscard]] ShareRequest request_at(int slot, std::int64_t now_ns) const;
  /// The requests of the other live jobs.
  void read_neighbours(int own_slot, std::int64_t now_ns, std::vector<ShareRequest>& requests) const;
  [[nodiscard]] bool expects_neighbours(std::int64_t now_ns) const;

 private:
  struct TableMemory;

  void map(const Descriptor& file, std::size_t bytes);

  Descriptor file_;
  TableMemory* memory_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace fullwarp::jobs
