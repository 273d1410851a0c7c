#include "measure/timer.hpp"

#include <algorithm>
#include <memory>
#include <random>

#include "base/interrupt.hpp"
#include "measure/timing_series.hpp"

namespace fullwarp::measure {
namespace {

class RoundRobin {
 public:
  RoundRobin(std::span<Stopwatch* const> stopwatches, const Protocol& protocol) {
    for (Stopwatch* stopwatch : stopwatches)
      participants_.push_back({TimingSeries(*stopwatch, protocol), std::nullopt});
  }

  /// Gives a turn to each that `wants` one, in a fresh order.
  template <class Wants, class Turn>
  void round(Wants wants, Turn turn) {
    std::vector<Participant*> order;
    for (Participant& participant : participants_) {
      if (!participant.failure && wants(participant.series)) order.push_back(&participant);
    }
    std::ranges::shuffle(order, random_);
    for (Participant* participant : order) {
      stop_if_interrupted();
      participant->failure = attempt([&] {
        if (participant != previous_) participant->series.wait_for_quiet();
        turn(participant->series, participant != previous_);
      });
      previous_ = participant;
    }
  }

  template <class Holds>
  [[nodiscard]] bool all(Holds holds) const {
    return std::ranges::all_of(participants_, [&](const Participant& participant) {
      return participant.failure || holds(participant.series);
    });
  }

  [[nodiscard]] std::vector<TimingResult> outcomes() const {
    std::vector<TimingResult> outcomes;
    outcomes.reserve(participants_.size());
    for (const Participant& participant : participants_) {
      outcomes.push_back(participant.failure ? TimingResult(*participant.failure)
                                             : TimingResult(participant.series.result()));
    }
    return outcomes;
  }

 private:
  struct Participant {
    TimingSeries series;
    std::optional<Failure> failure;
  };

  std::vector<Participant> participants_;
  const Participant* previous_ = nullptr;
  std::minstd_rand random_;
};

}  // namespace

std::vector<TimingResult> time_in_turns(std::span<Stopwatch* const> stopwatches, const Sensor& sensor,
                                        const Protocol& protocol) {
  RoundRobin turns(stopwatches, protocol);
  turns.round([](const TimingSeries&) { return true; },
              [](TimingSeries& series, bool) { series.calibrate(); });

  while (!turns.all(std::mem_fn(&TimingSeries::is_warm))) {
    turns.round(std::not_fn(&TimingSeries::is_warm), [](TimingSeries& series, bool) { series.warm_up(); });
  }
  // One that is precise keeps its turns until all are, so that the figures cover the same stretch of time.
  while (
      !turns.all([](const TimingSeries& series) { return series.is_out_of_time() || series.is_precise(); })) {
    turns.round(std::not_fn(&TimingSeries::is_out_of_time),
                [&](TimingSeries& series, bool after_another) { series.sample(sensor, after_another); });
  }
  while (!turns.all(std::mem_fn(&TimingSeries::has_call_time))) {
    turns.round(std::not_fn(&TimingSeries::has_call_time),
                [](TimingSeries& series, bool) { series.sample_call_time(); });
  }
  return turns.outcomes();
}

std::vector<TimingResult> time_in_turns(std::span<const Workload> workloads, Device device, Stream stream,
                                        const Protocol& protocol) {
  std::vector<std::unique_ptr<Stopwatch>> owned;
  std::vector<Stopwatch*> stopwatches;
  const std::optional<Failure> failure = attempt([&] {
    for (const Workload& workload : workloads) {
      stopwatches.push_back(
          owned.emplace_back(make_stopwatch(workload, device, stream, protocol.cache)).get());
    }
  });
  if (failure) return {workloads.size(), *failure};
  return time_in_turns(stopwatches, make_sensor(device), protocol);
}

}  // namespace fullwarp::measure
