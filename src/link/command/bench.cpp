#include "link/command/bench.hpp"

#include <algorithm>

#include "base/interrupt.hpp"
#include "base/run_part.hpp"
#include "link/command/bench_rounds.hpp"
#include "link/command/records.hpp"
#include "measure/records.hpp"

namespace fullwarp::link {

void time_against_baselines(const std::string& name, std::int64_t operations, const TimedRound& ours,
                            const std::vector<TimedBaseline>& baselines, const BenchPlan& plan,
                            Recorder& recorder) {
  std::vector<std::vector<double>> times(baselines.size() + 1);
  // The first round warms up, and is not counted.
  for (std::int64_t round = 0; round <= plan.rounds; ++round) {
    for (std::size_t turn = 0; turn < times.size(); ++turn) {
      stop_if_interrupted();
      const std::size_t side = round % 2 == 0 ? turn : times.size() - 1 - turn;
      const Milliseconds time = side == 0 ? ours() : baselines[side - 1].round();
      if (round > 0) times[side].push_back(time.count());
    }
  }
  for (std::vector<double>& side : times) std::ranges::sort(side);
  const auto median = [&](std::size_t side) {
    return (times[side][(times[side].size() - 1) / 2] + times[side][times[side].size() / 2]) / 2;
  };
  for (std::size_t i = 0; i < baselines.size(); ++i) {
    recorder.add(records::Benchmark{.name = name,
                                    .median_ms = median(0),
                                    .peer = baselines[i].name,
                                    .peer_median_ms = median(i + 1),
                                    .backend = records::kLinkBackend,
                                    .operations = operations,
                                    .operation_ms = median(0) / static_cast<double>(operations),
                                    .min_ms = times[0].front(),
                                    .max_ms = times[0].back(),
                                    .rounds = plan.rounds});
  }
}

void run_bench(const BenchPlan& plan, Recorder& recorder, const Progress& progress) {
  const auto section = [&](const std::string& id,
                           const std::function<void(const BenchPlan&, Recorder&)>& run) {
    progress(id);
    run_part(id, recorder, [&] { run(plan, recorder); });
  };
  section("link-pool", bench_pool_creation);
  section("link-allocate", bench_allocation);
  section("link-pack", bench_packing);
  section("link-serialize", bench_serialization);
  section("link-batch", bench_batching);
  for (const std::size_t bytes : plan.handoff_bytes) {
    section("link-hand-off", [&](const BenchPlan&, Recorder&) {
      for (const bool shared_writes : {false, true}) bench_handoff(plan, bytes, shared_writes, recorder);
    });
  }
}

}  // namespace fullwarp::link
