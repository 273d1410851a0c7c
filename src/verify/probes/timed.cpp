#include "verify/probes/timed.hpp"

#include "fullwarp/core/error.hpp"
#include "measure/timer.hpp"

namespace fullwarp::verify {

void time_rate(records::Probe& probe, double amount, const std::function<void()>& call, TimedBy timer,
               const measure::ActiveDevice& active, const measure::Protocol& protocol) {
  const auto call_and_wait = [&] {
    call();
    active.synchronize();
  };
  // Outside the timer, an error keeps its type.
  call_and_wait();
  // Not as a graph: a copy in one can run far below the memory's bandwidth.
  const auto stopwatch =
      timer == TimedBy::host
          ? measure::make_stopwatch({call_and_wait}, Device::cpu(), nullptr, protocol.cache)
          : measure::make_stopwatch({call}, active.device(), active.stream(), protocol.cache);
  measure::Stopwatch* only = stopwatch.get();
  const measure::TimingResult outcome =
      measure::time_in_turns({&only, 1}, measure::make_sensor(active.device()), protocol).front();
  if (const auto* failure = std::get_if<Failure>(&outcome)) throw DeviceError(failure->reason);
  probe.timing = std::get<records::Timing>(outcome);
  // A probe is meant to reach the power cap, and the clock that it then gets has a check of its own.
  if (probe.timing.throttle_reasons == std::vector<std::string>{"power-cap"})
    std::erase(probe.timing.warnings, records::warning::kThrottled);
  if (probe.timing.median_ms) probe.value = amount / Seconds(Milliseconds(*probe.timing.median_ms)).count();
}

}  // namespace fullwarp::verify
