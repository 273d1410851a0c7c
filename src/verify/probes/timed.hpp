#pragma once

#include <cstdint>
#include <functional>

#include "measure/protocol.hpp"
#include "measure/workbench.hpp"
#include "verify/results/records.hpp"

namespace fullwarp::verify {

enum class Timer : std::uint8_t {
  /// The bench's own: events on a GPU.
  device,
  /// For work in which the host takes part. Each call is followed by a wait for the bench's stream.
  host,
};

/// Fills in the probe's timing, and as its value the rate at which `call` does `amount`.
void time_rate(records::Probe& probe, double amount, const std::function<void()>& call, Timer timer,
               const measure::Workbench& bench, const measure::Protocol& protocol);

}  // namespace fullwarp::verify
