#pragma once

#include <memory>
#include <numeric>
#include <vector>

#include "base/units.hpp"
#include "jobs/agent/shared/launch_cost.hpp"
#include "jobs/plan/interference.hpp"
#include "jobs/plan/problem.hpp"

namespace fullwarp::jobs {

inline constexpr SmLimits kH100{132, 2048, 32, 65536, 233472, 1024};

/// So many launches, each `microseconds` long.
inline Slice launches_of(double count, std::int64_t blocks, std::int64_t threads, double microseconds) {
  const KernelTotal kernel{
      .blocks = blocks, .threads = threads, .waves = waves({blocks, threads, 32, 0}, kH100)};
  Slice all;
  all.add(cost_of_launch(kernel, microseconds * 1e-6, kH100), count);
  all.busy_s = all.kernel_s;
  return all;
}

inline Slice copies_of(double count, double microseconds) {
  return {.copy_s = count * microseconds * 1e-6, .busy_s = count * microseconds * 1e-6, .copies = count};
}

inline DemandPhase phase_of(double seconds, std::initializer_list<Slice> work) {
  DemandPhase phase{.seconds = seconds};
  for (const Slice& part : work) phase.rate.add(part, 1 / seconds);
  return phase;
}

// The example jobs while they use the GPU, as an H100 profiled them.
inline const DemandPhase kGaussian =
    phase_of(2.66, {launches_of(4095, 1 << 20, 16, 632), launches_of(4095, 8, 512, 1.6)});
inline const DemandPhase kDiffusion =
    phase_of(5.2, {launches_of(4e5, 512, 1024, 3.72), launches_of(1e5, 1, 1024, 1.8), copies_of(2e5, 1.44)});
inline const DemandPhase kThermal = phase_of(1.47, {launches_of(2.5e5, 4096, 256, 5.25)});
inline const DemandPhase kParticles = phase_of(0.21, {launches_of(1, 216000, 128, 209e3)});
inline const DemandPhase kStreamer = phase_of(2.8, {launches_of(2000, 256, 512, 53), copies_of(2000, 1310)});

inline std::shared_ptr<const Demand> demand_of(const DemandPhase& busy, double lead_s = 0,
                                               double tail_s = 0.1) {
  Demand demand{.phases = {{lead_s + 1e-3}, {kSetupSeconds, {}, true}, busy, {tail_s}},
                .multiprocessors = 132};
  for (const DemandPhase& phase : demand.phases) demand.mean.seconds += phase.seconds;
  demand.mean.rate.add(busy.rate, busy.seconds / demand.mean.seconds);
  return std::make_shared<Demand>(demand);
}

inline constexpr std::size_t kCardBytes = 80 * kGiB;

/// H100s under MPS, in a host of 16 cores.
inline PlanningProblem machine_of(std::size_t cards) {
  PlanningProblem problem{.cores = 16, .host_bytes = 128 * kGiB};
  for (std::size_t card = 0; card < cards; ++card) {
    problem.devices.push_back({.memory_bytes = kCardBytes, .has_mps = true, .most_jobs = 48});
    problem.places.push_back({card, std::nullopt, 132});
  }
  return problem;
}

inline PlanningTask& add_task(PlanningProblem& problem, const std::shared_ptr<const Demand>& demand,
                              std::optional<std::size_t> bytes = kGiB) {
  PlanningTask task{.memory_bytes = bytes, .places = std::vector<std::size_t>(problem.places.size())};
  if (demand) task.demands.assign(problem.devices.size(), demand);
  std::iota(task.places.begin(), task.places.end(), 0);
  return problem.tasks.emplace_back(std::move(task));
}

/// gaussian, diffusion, thermal and particles.
inline PlanningProblem with_four_examples(PlanningProblem problem) {
  for (const auto& demand : {demand_of(kGaussian, 0.05, 0.2), demand_of(kDiffusion, 0, 0.01),
                             demand_of(kThermal), demand_of(kParticles, 3, 0.2)})
    add_task(problem, demand);
  return problem;
}

}  // namespace fullwarp::jobs
