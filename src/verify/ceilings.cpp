#include "verify/ceilings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "core/device_name.hpp"
#include "cpu/host.hpp"
#include "cpu/parallel.hpp"
#include "gpu/blas.hpp"
#include "gpu/build_info.hpp"
#include "gpu/device.hpp"
#include "gpu/memory.hpp"
#include "measure/allocators.hpp"
#include "measure/timer.hpp"
#include "tensor/dtype.hpp"
#include "tensor/random.hpp"
#include "verify/cpu_product.hpp"

namespace fullwarp::verify {
namespace {

/// Times `call`, which does `amount` of the probe's unit times a second.
records::Probe time_probe(records::Probe probe, double amount, const std::function<void()>& call,
                          const measure::Workbench& bench, const measure::Protocol& protocol) {
  call();
  // Not as a graph: a copy in one can run far below the memory's bandwidth.
  const measure::Workload workload{call};
  const measure::Outcome outcome =
      measure::time_in_turns({&workload, 1}, bench.device(), bench.stream(), protocol).front();
  if (const auto* failure = std::get_if<Failure>(&outcome)) throw DeviceError(failure->reason);
  probe.timing = std::get<records::Timing>(outcome);
  probe.devices = {name_of(bench.device())};
  if (probe.timing.median_ms) probe.value = amount / Seconds(Milliseconds(*probe.timing.median_ms)).count();
  return probe;
}

/// Random, since data changes power and so speed. One block is repeated, which is quicker to draw.
Tensor random_blocks(DType dtype, std::int64_t blocks, std::int64_t block_size,
                     const measure::Workbench& bench) {
  const Tensor block = random_normal(dtype, {block_size}, 0);
  Tensor filled(dtype, {blocks, block_size}, bench.device());
  copy_tensor({block.view().data, dtype, Device::cpu(), {blocks, block_size}, {0, 1}}, filled.view(),
              bench.stream());
  return filled;
}

std::size_t copy_bytes(Device device) {
  if (device.is_cuda()) return std::min(kGiB, gpu::properties(device.index).memory_bytes / 8);
  return std::clamp(4 * cpu::Host().last_level_cache().value_or(0), 256 * kMiB, 2 * kGiB);
}

records::Probe matrix_probe(DType dtype, const std::string& method) {
  return {.name = records::Probe::kMatrixRate, .dtype = name_of(dtype), .unit = "TFLOP/s", .method = method};
}

records::Probe cpu_matrix_rate(const measure::Workbench& bench, const measure::Protocol& protocol) {
  constexpr std::int64_t kProductsForEachThread = 256;
  const Tensor operands = random_normal(DType::fp32, {2, kCpuProductFloats}, 0);
  const Tensor results(DType::fp32, {bench.threads(), kCpuProductFloats});
  const std::int64_t products = kProductsForEachThread * bench.threads();
  const auto multiply = [&] {
    cpu::parallel_for(products, bench.threads(), [&](std::int64_t, int worker) {
      const float* left = operands.floats().data();
      multiply_in_cache(left, left + kCpuProductFloats, results.floats().data() + worker * kCpuProductFloats);
    });
  };
  return time_probe(
      matrix_probe(DType::fp32, fmt::format("in-cache products on {} threads", bench.threads())),
      kCpuProductFlops * static_cast<double>(products) / 1e12, multiply, bench, protocol);
}

}  // namespace

records::Probe probe_memory_bandwidth(const measure::Workbench& bench, const measure::Protocol& protocol) {
  constexpr std::size_t kBlock = 4 * kMiB;
  const auto blocks = static_cast<std::int64_t>(copy_bytes(bench.device()) / kBlock);
  const Tensor from = random_blocks(DType::fp32, blocks, kBlock / sizeof(float), bench);
  const Tensor to(DType::fp32, from.view().shape, bench.device());

  records::Probe probe{.name = records::Probe::kMemoryBandwidth,
                       .unit = "GB/s",
                       .method = fmt::format("copy of {}, read plus written", format_bytes(from.bytes()))};
  std::function<void()> copy = [&] {
    cpu::parallel_for(blocks, bench.threads(), [&](std::int64_t block, int) {
      const std::size_t first = static_cast<std::size_t>(block) * kBlock / sizeof(float);
      std::memcpy(&to.floats()[first], &from.floats()[first], kBlock);
    });
  };
  if constexpr (gpu::kBuiltWithCuda) {
    if (bench.device().is_cuda()) {
      const gpu::Properties& device = gpu::properties(bench.device().index);
      // Two transfers a clock.
      const double peak = 2.0 * device.memory_clock_mhz * device.memory_bus_bits / 8 / 1000;
      if (peak > 0) probe.peak = peak;
      copy = [&] { gpu::copy_async(to.view().data, from.view().data, from.bytes(), bench.stream()); };
    }
  }
  return time_probe(probe, 2 * static_cast<double>(from.bytes()) / 1e9, copy, bench, protocol);
}

records::Probe probe_matrix_rate([[maybe_unused]] DType dtype, const measure::Workbench& bench,
                                 const measure::Protocol& protocol) {
  if constexpr (gpu::kBuiltWithCuda) {
    if (bench.device().is_cuda()) {
      const std::int64_t size = dtype == DType::fp32 ? 4096 : 8192;
      const Tensor left = random_blocks(dtype, 8, size * size / 8, bench);
      const Tensor right = random_blocks(dtype, 8, size * size / 8, bench);
      const Tensor result(dtype, {size, size}, bench.device());
      measure::CachingAllocator memory(allocator_for(bench.device()));
      const gpu::MatrixProduct product{.dtype = dtype,
                                       .rows = size,
                                       .columns = size,
                                       .depth = size,
                                       .left = left.view().data,
                                       .right = right.view().data,
                                       .result = result.view().data,
                                       .right_transposed = true,
                                       .workspace_bytes = 32 * kMiB};
      return time_probe(
          matrix_probe(dtype, fmt::format("cuBLAS, {0}×{0}×{0}", size)),
          2 * static_cast<double>(size * size * size) / 1e12,
          [&] { gpu::multiply(product, bench.stream(), memory); }, bench, protocol);
    }
  }
  return cpu_matrix_rate(bench, protocol);
}

std::vector<DType> native_dtypes(Device device) {
  const int generation = device.is_cuda() ? gpu::properties(device.index).capability.major : 0;
  if (generation >= 8) return {DType::fp16, DType::bf16, DType::fp32};
  if (generation >= 7) return {DType::fp16, DType::fp32};
  return {DType::fp32};
}

}  // namespace fullwarp::verify
