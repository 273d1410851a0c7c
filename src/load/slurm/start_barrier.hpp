#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "load/clock.hpp"

// How the clients of a load agree on a start. They talk through srun's standard streams, so that no port is
// opened and Slurm's own authentication holds.
namespace fullwarp::load {

/// One round trip to a client, with the client's clocks at its answer.
struct ClockSample {
  std::int64_t asked_ns = 0, answered_ns = 0, client_ns = 0;
  /// Its time of day less its monotonic clock.
  std::int64_t client_epoch_ns = 0;

  [[nodiscard]] std::int64_t round_trip_ns() const { return answered_ns - asked_ns; }
  /// What turns a monotonic time of ours into one of its own, to within half the round trip.
  [[nodiscard]] std::int64_t lead_ns() const { return client_ns - (asked_ns + round_trip_ns() / 2); }
};

struct SyncedStart {
  Instant start;
  double clock_offset_ms = 0, clock_error_ms = 0;
};

/// Inside an allocation: starts `client` once on each node, and runs their barriers until they have ended.
void lead_clients(const std::vector<std::string>& client, const std::function<void()>& after_each_barrier);

/// A client's side. Throws `Interrupted`, also if there will be no more barriers.
[[nodiscard]] SyncedStart wait_at_barrier(std::int64_t rank);

/// For a client that stops early, so that nobody waits for it.
void leave_barrier();

/// One of Slurm's variables. Throws an `Error` outside a job.
[[nodiscard]] std::int64_t slurm_number(const char* variable);

}  // namespace fullwarp::load
