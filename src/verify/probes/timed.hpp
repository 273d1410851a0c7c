#pragma once

#include <cstdint>
#include <functional>

#include "measure/active_device.hpp"
#include "measure/protocol.hpp"
#include "verify/results/records.hpp"

namespace fullwarp::verify {

enum class TimedBy : std::uint8_t {
  /// The device's own timer: events on a GPU.
  device,
  /// For work in which the host takes part. Each call is followed by a wait for the stream.
  host,
};

/// Fills in the probe's timing, and as its value the rate at which `call` does `amount`.
void time_rate(records::Probe& probe, double amount, const std::function<void()>& call, TimedBy timer,
               const measure::ActiveDevice& active, const measure::Protocol& protocol);

}  // namespace fullwarp::verify
