#include <fmt/core.h>

#include "verify/probes/buffer.hpp"
#include "verify/probes/gpu_probes.hpp"
#include "verify/probes/kernels.hpp"
#include "verify/probes/timed.hpp"

namespace fullwarp::verify {

records::Probe probe_launch_latency(int device, bool in_graph) {
  constexpr int kLaunches = 200;
  const measure::ActiveDevice active(Device::cuda(device));
  std::uint64_t counted = 0;
  const PatternBuffer counter = PatternBuffer::on_gpu(device, sizeof counted);
  counter.fill({.seed = 0});
  const auto launch_all = [&] {
    for (int i = 0; i < kLaunches; ++i) gpu::launch(count_kernel(), 1, active.stream(), counter.data());
  };
  std::optional<gpu::Graph> graph;
  if (in_graph) graph.emplace(active.stream(), launch_all);
  std::uint64_t launched = 0;
  const auto call = [&] {
    graph ? graph->launch(active.stream()) : launch_all();
    launched += kLaunches;
  };

  records::Probe probe{.unit = "µs",
                       .method = fmt::format("each of {} one-thread kernels{}", kLaunches,
                                             in_graph ? " in a graph" : " in a row")};
  time_rate(probe, kLaunches, call, TimedBy::host, active, kProbeProtocol);
  if (probe.value) probe.value = 1e6 / *probe.value;
  read_back(&counted, counter.data(), sizeof counted);
  probe.data_ok = counted == launched;
  if (counted != launched) probe.data_error = fmt::format("{} kernels ran, of {}", counted, launched);
  return probe;
}

}  // namespace fullwarp::verify
