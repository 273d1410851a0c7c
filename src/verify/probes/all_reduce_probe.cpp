#include "device/gpu/nccl.hpp"
#include "verify/probes/buffer.hpp"
#include "verify/probes/gpu_probes.hpp"
#include "verify/probes/nccl_log.hpp"
#include "verify/probes/timed.hpp"

namespace fullwarp::verify {

records::Probe probe_all_reduce(std::span<const int> devices) {
  constexpr std::size_t kBytes = 128 * kMiB;
  const measure::ActiveDevice active(Device::cuda(devices.front()));
  std::vector<PatternBuffer> inputs;
  std::vector<PatternBuffer> outputs;
  std::vector<gpu::OwnedStream> streams;
  std::vector<gpu::Communicators::Rank> ranks;
  // Rank r holds r + 1 times the pattern, so a rank that is dropped or counted twice shows in the sum.
  Pattern sum{.times = 0};
  for (const int device : devices) {
    const gpu::DeviceScope scope(device);
    const Pattern own{.times = static_cast<std::uint32_t>(ranks.size() + 1)};
    sum.times += own.times;
    inputs.emplace_back(PatternBuffer::on_gpu(device, kBytes)).fill(own);
    outputs.emplace_back(PatternBuffer::on_gpu(device, kBytes)).fill({.seed = 0});
    ranks.push_back(
        {inputs.back().data(), outputs.back().data(), streams.emplace_back(gpu::make_stream()).get()});
  }
  const gpu::Communicators communicators(devices);
  const auto reduce = [&] {
    communicators.all_reduce(ranks, kBytes / sizeof(std::uint32_t));
    for (const gpu::OwnedStream& stream : streams) gpu::synchronize(stream.get());
  };

  // For a pair, each GPU sends and receives the size of the buffer: this is NCCL's bus bandwidth.
  records::Probe probe{.unit = "GB/s", .method = "NCCL, sum of " + format_bytes(kBytes)};
  time_rate(probe, kBytes / 1e9, reduce, TimedBy::host, active, kProbeProtocol);
  for (const PatternBuffer& output : outputs) note_mismatches(output.check(sum), probe);
  probe.transport = transport_in(communicators.log());
  return probe;
}

}  // namespace fullwarp::verify
