#include "measure/timer.hpp"

#include <algorithm>
#include <memory>
#include <random>

#include "base/interrupt.hpp"
#include "measure/sampler.hpp"

namespace fullwarp::measure {
namespace {

class Turns {
 public:
  Turns(std::span<Stopwatch* const> stopwatches, const Protocol& protocol) {
    for (Stopwatch* stopwatch : stopwatches)
      players_.push_back({Sampler(*stopwatch, protocol), std::nullopt});
  }

  /// Gives a turn to each that `wants` one, in a fresh order.
  template <class Wants, class Turn>
  void round(Wants wants, Turn turn) {
    std::vector<Player*> order;
    for (Player& player : players_) {
      if (!player.failure && wants(player.sampler)) order.push_back(&player);
    }
    std::ranges::shuffle(order, random_);
    for (Player* player : order) {
      stop_if_interrupted();
      player->failure = attempt([&] {
        if (player != previous_) player->sampler.take_over();
        turn(player->sampler, player != previous_);
      });
      previous_ = player;
    }
  }

  template <class Holds>
  [[nodiscard]] bool all(Holds holds) const {
    return std::ranges::all_of(players_,
                               [&](const Player& player) { return player.failure || holds(player.sampler); });
  }

  [[nodiscard]] std::vector<Outcome> outcomes() const {
    std::vector<Outcome> outcomes;
    outcomes.reserve(players_.size());
    for (const Player& player : players_) {
      outcomes.push_back(player.failure ? Outcome(*player.failure) : Outcome(player.sampler.result()));
    }
    return outcomes;
  }

 private:
  struct Player {
    Sampler sampler;
    std::optional<Failure> failure;
  };

  std::vector<Player> players_;
  const Player* previous_ = nullptr;
  std::minstd_rand random_;
};

}  // namespace

std::vector<Outcome> time_in_turns(std::span<Stopwatch* const> stopwatches, const Sensor& sensor,
                                   const Protocol& protocol) {
  Turns turns(stopwatches, protocol);
  turns.round([](const Sampler&) { return true; }, [](Sampler& sampler, bool) { sampler.calibrate(); });

  while (!turns.all(std::mem_fn(&Sampler::is_warm))) {
    turns.round(std::not_fn(&Sampler::is_warm), [](Sampler& sampler, bool) { sampler.warm_up(); });
  }
  // One that is precise keeps its turns until all are, so that the figures cover the same stretch of time.
  while (
      !turns.all([](const Sampler& sampler) { return sampler.is_out_of_time() || sampler.is_precise(); })) {
    turns.round(std::not_fn(&Sampler::is_out_of_time),
                [&](Sampler& sampler, bool after_another) { sampler.sample(sensor, after_another); });
  }
  while (!turns.all(std::mem_fn(&Sampler::has_call_time))) {
    turns.round(std::not_fn(&Sampler::has_call_time),
                [](Sampler& sampler, bool) { sampler.sample_call_time(); });
  }
  return turns.outcomes();
}

std::vector<Outcome> time_in_turns(std::span<const Workload> workloads, Device device, Stream stream,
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
