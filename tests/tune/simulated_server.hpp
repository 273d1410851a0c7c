#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "tune/search/tuner.hpp"

// Made-up servers whose best setting is known. The tests and bench/tune_search.cpp share them.
namespace fullwarp::tune {

struct SimulatedSetting {
  double throughput = 100, slo_ratio = 0.5;
  bool crashes = false;

  [[nodiscard]] bool is_usable() const { return !crashes && slo_ratio < 1; }
};

struct Landscape {
  Space space;
  std::vector<SimulatedSetting> settings = std::vector<SimulatedSetting>(space.size());

  [[nodiscard]] double best_throughput() const {
    double best = 0;
    for (const SimulatedSetting& one : settings) best = std::max(best, one.is_usable() ? one.throughput : 0);
    return best;
  }
};

/// A parameter with four values or more has powers of two, and the others have words.
inline Space space_of(const std::vector<int>& sizes) {
  std::vector<Parameter> parameters;
  for (const int size : sizes) {
    Parameter& parameter = parameters.emplace_back(Parameter{"p" + std::to_string(parameters.size()), {}});
    for (int i = 0; i < size; ++i) {
      const std::string label =
          size >= 4 ? std::to_string(1 << i) : std::string(1, static_cast<char>('a' + i));
      parameter.values.push_back({label, label});
    }
  }
  return Space(std::move(parameters));
}

inline Space space_of_200(std::uint64_t seed) {
  const std::array<std::vector<int>, 4> shapes{{{5, 5, 4, 2}, {5, 5, 2, 2, 2}, {8, 5, 5}, {10, 5, 2, 2}}};
  return space_of(shapes.at(seed % shapes.size()));
}

/// Each number has a peak somewhere, and each word an effect. Two pairs of parameters interact. Memory runs
/// out in one corner, throughput collapses in another, and latency, which rises with the first parameter,
/// rules a quarter of the settings out.
inline Landscape random_landscape(std::uint64_t seed) {
  Landscape landscape{space_of_200(seed)};
  const Space& space = landscape.space;
  const std::size_t count = space.parameters().size();
  std::mt19937_64 random(seed);
  const auto uniform = [&](double low, double high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  const auto position = [&](Setting setting, std::size_t i) {
    return static_cast<double>(space.choice(setting, i)) /
           static_cast<double>(space.parameters()[i].values.size() - 1);
  };
  const auto for_each = [&](auto change) {
    for (Setting setting = 0; setting < space.size(); ++setting) change(landscape.settings[setting], setting);
  };
  const auto random_pair = [&] {
    const std::size_t first = random() % count;
    return std::pair(first, (first + 1 + random() % (count - 1)) % count);
  };
  for (std::size_t i = 0; i < count; ++i) {
    const bool is_number = space.parameters()[i].values.size() >= 4;
    const double peak = uniform(0.1, 1.1);
    const double size = is_number ? uniform(0.2, 1.6) : uniform(-0.3, 0.3);
    for_each([&](SimulatedSetting& one, Setting at) {
      one.throughput *=
          std::exp(is_number ? -size * std::pow(position(at, i) - peak, 2) : size * position(at, i));
    });
  }
  for (int interactions = 0; interactions < 2; ++interactions) {
    const auto pair = random_pair();
    const double size = uniform(-0.6, 0.6);
    for_each([&](SimulatedSetting& one, Setting at) {
      one.throughput *= std::exp(size * (position(at, pair.first) - 0.5) * (position(at, pair.second) - 0.5));
    });
  }
  const auto memory = random_pair();
  const auto collapse = random_pair();
  const double most_memory = uniform(1.4, 1.9);
  const double edge = uniform(0.4, 0.8);
  const double remainder = uniform(0.3, 0.7);
  std::vector<double> latencies;
  for_each([&](SimulatedSetting& one, Setting at) {
    one.crashes = position(at, memory.first) + position(at, memory.second) > most_memory;
    if (position(at, collapse.first) - position(at, collapse.second) > edge) one.throughput *= remainder;
    one.slo_ratio = latencies.emplace_back(std::exp(1.5 * position(at, 0)) / std::sqrt(one.throughput));
  });
  std::ranges::sort(latencies);
  for_each(
      [&](SimulatedSetting& one, Setting) { one.slo_ratio /= 1.0001 * latencies[3 * latencies.size() / 4]; });
  return landscape;
}

/// A run of the load has 5% of noise in all. `start_noise` of that lasts as long as the server does.
struct SimulatedCosts {
  Seconds start{20}, run{10};
  double noise = 0.05, start_noise = 0.02;
  /// What the first start takes on top, to fill the caches.
  Seconds cold_start{};

  /// Every setting once, with its warm-up.
  [[nodiscard]] Seconds grid_time(const Landscape& landscape) const {
    Seconds time{};
    for (const SimulatedSetting& one : landscape.settings)
      time += start + (one.crashes ? Seconds() : 1.25 * run);
    return time;
  }
};

class SimulatedServer : public Testbed {
 public:
  SimulatedServer(const Landscape& landscape, std::uint64_t seed, SimulatedCosts costs = {})
      : landscape_(&landscape), costs_(costs), random_(seed) {}

  [[nodiscard]] Seconds elapsed() const override { return now_; }

  void start(Setting setting, std::int64_t /*trial*/, Seconds deadline) override {
    deadline_ = deadline;
    running_ = landscape_->settings[setting];
    spend(costs_.start + std::exchange(costs_.cold_start, Seconds()));
    if (running_.crashes) throw SettingFailure(records::status::kOutOfMemory, "out of memory");
    running_.throughput *= factor(costs_.start_noise);
    running_.slo_ratio *= factor(costs_.start_noise);
  }

  Step measure(const StepPlan& plan) override {
    const double share = plan.is_warmup ? 0.25 : 1;
    spend(share * costs_.run);
    const double noise =
        std::sqrt((costs_.noise * costs_.noise - costs_.start_noise * costs_.start_noise) / share);
    const double ratio = running_.slo_ratio * factor(noise);
    return {.value = running_.throughput * factor(noise),
            .unit = "tokens/s",
            .meets = ratio < 1,
            .slo_ratio = ratio};
  }

  std::vector<std::string> greedy_answers() override { return {"yes"}; }
  records::Text stop() override { return std::nullopt; }

 private:
  double factor(double deviation) { return std::exp(deviation * std::normal_distribution()(random_)); }

  void spend(Seconds time) {
    now_ = std::min(now_ + time, std::max(now_, deadline_));
    if (now_ >= deadline_) throw OutOfTime();
  }

  const Landscape* landscape_;
  SimulatedCosts costs_;
  std::mt19937_64 random_;
  SimulatedSetting running_;
  Seconds now_{}, deadline_{};
};

/// With that share of the grid's time, the confirmation included.
inline TunerResult tune_simulated(const Landscape& landscape, std::uint64_t seed, SimulatedCosts costs = {},
                                  double share = 0.2) {
  SimulatedServer server(landscape, ~seed, costs);
  return Tuner(landscape.space, server, {.max_time = share * costs.grid_time(landscape), .seed = seed}).run();
}

inline bool is_within_3_percent(const Landscape& landscape, std::optional<Setting> winner) {
  return winner && landscape.settings[*winner].is_usable() &&
         landscape.settings[*winner].throughput >= 0.97 * landscape.best_throughput();
}

}  // namespace fullwarp::tune
