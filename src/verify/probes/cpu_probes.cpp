#include "verify/probes/cpu_probes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "device/cpu/host.hpp"
#include "device/cpu/parallel.hpp"
#include "tensor/random.hpp"
#include "verify/probes/cpu_product.hpp"
#include "verify/probes/timed.hpp"

namespace fullwarp::verify {

records::Probe probe_cpu_bandwidth(const measure::ActiveDevice& active, const measure::Protocol& protocol) {
  constexpr std::size_t kBlock = 4 * kMiB;
  constexpr std::int64_t kFloats = kBlock / sizeof(float);
  const std::size_t bytes = std::clamp(4 * cpu::Host().last_level_cache().value_or(0), 256 * kMiB, 2 * kGiB);
  const auto blocks = static_cast<std::int64_t>(bytes / kBlock);
  // One random block is repeated, which is quicker to draw.
  const OwnedTensor block = random_normal(DType::fp32, {kFloats}, 0);
  const OwnedTensor from(DType::fp32, {blocks, kFloats});
  copy_tensor({block.view().data, DType::fp32, Device::cpu(), {blocks, kFloats}, {0, 1}}, from.view());
  const OwnedTensor to(DType::fp32, from.view().shape);

  records::Probe probe{.name = records::Probe::kMemoryBandwidth,
                       .devices = {"cpu"},
                       .unit = "GB/s",
                       .method = fmt::format("copy of {}, read plus written", format_bytes(from.bytes()))};
  const auto copy = [&] {
    cpu::parallel_for(blocks, active.threads(), [&](std::int64_t index, int) {
      std::memcpy(to.floats().data() + index * kFloats, from.floats().data() + index * kFloats, kBlock);
    });
  };
  time_rate(probe, 2 * static_cast<double>(from.bytes()) / 1e9, copy, TimedBy::device, active, protocol);
  return probe;
}

records::Probe probe_cpu_matrix_rate(const measure::ActiveDevice& active, const measure::Protocol& protocol) {
  constexpr std::int64_t kProductsForEachThread = 256;
  const OwnedTensor operands = random_normal(DType::fp32, {2, kCpuProductFloats}, 0);
  const OwnedTensor results(DType::fp32, {active.threads(), kCpuProductFloats});
  const std::int64_t products = kProductsForEachThread * active.threads();
  const auto multiply = [&] {
    cpu::parallel_for(products, active.threads(), [&](std::int64_t, int worker) {
      const float* left = operands.floats().data();
      multiply_in_cache(left, left + kCpuProductFloats, results.floats().data() + worker * kCpuProductFloats);
    });
  };
  records::Probe probe{.name = records::Probe::kMatrixRate,
                       .dtype = "fp32",
                       .devices = {"cpu"},
                       .unit = "TFLOP/s",
                       .method = fmt::format("in-cache products on {} threads", active.threads())};
  time_rate(probe, kCpuProductFlops * static_cast<double>(products) / 1e12, multiply, TimedBy::device, active,
            protocol);
  return probe;
}

}  // namespace fullwarp::verify
