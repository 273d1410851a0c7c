#pragma once

#include <span>
#include <variant>
#include <vector>

#include "base/failure.hpp"
#include "measure/protocol.hpp"
#include "measure/sensor.hpp"
#include "measure/stopwatch.hpp"
#include "measure/timing.hpp"

namespace fullwarp::measure {

using TimingResult = std::variant<records::Timing, Failure>;

/// Times workloads in shuffled turns, so that a change of clock or load falls on all of them alike.
/// One that fails drops out, and the others go on.
[[nodiscard]] std::vector<TimingResult> time_in_turns(std::span<Stopwatch* const> stopwatches,
                                                      const Sensor& sensor, const Protocol& protocol);

/// The same, with the device's own stopwatches and sensor.
[[nodiscard]] std::vector<TimingResult> time_in_turns(std::span<const Workload> workloads, Device device,
                                                      Stream stream, const Protocol& protocol);

}  // namespace fullwarp::measure
