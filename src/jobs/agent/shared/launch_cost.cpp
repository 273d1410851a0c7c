#include "jobs/agent/shared/launch_cost.hpp"

#include <algorithm>

namespace fullwarp::jobs {

Slice cost_of_launch(const KernelTotal& kernel, double seconds, const SmLimits& limits) {
  // A GPU starts about one block a clock tick, whatever its size.
  constexpr double kDispatchSeconds = 0.6e-9;
  // So many threads keep a multiprocessor's pipelines full.
  constexpr double kSaturatingThreads = 512;

  const double elastic_s = std::max(0.0, seconds - kFixedPartSeconds);
  const auto blocks = static_cast<double>(kernel.blocks);
  Slice cost{.kernel_s = seconds,
             .sm_s = seconds * std::min(1.0, kernel.waves),
             .square_s2 = elastic_s * elastic_s,
             .dispatch_s = std::min(elastic_s, blocks * kDispatchSeconds),
             .launches = 1};
  // Libraries size a grid to fill the device just once, and fall a little short.
  constexpr double kNearlyFull = 0.9;
  if (kernel.waves >= kNearlyFull) {
    cost.wide_s = elastic_s;
    // When blocks end as fast as they can be started, multiprocessors wait, and fewer would do as well.
    const bool waits_for_dispatch = cost.dispatch_s > 0.9 * elastic_s;
    cost.wide_work_s = waits_for_dispatch ? std::min(elastic_s, kernel.waves * kFixedPartSeconds) : elastic_s;
    if (kernel.waves > 1 && seconds >= kLongKernelSeconds && !kernel.is_unmovable) cost.movable_s = elastic_s;
  } else {
    const double saturated = blocks *
                             std::min(1.0, static_cast<double>(kernel.threads) / kSaturatingThreads) /
                             static_cast<double>(std::max<std::int64_t>(1, limits.multiprocessors));
    cost.narrow_s = elastic_s;
    cost.narrow_work_s = elastic_s * std::clamp(saturated, kernel.waves, 1.0);
  }
  return cost;
}

std::int64_t resident_blocks(const LaunchShape& shape, const SmLimits& limits) {
  constexpr std::int64_t kWarp = 32;
  // Registers go to a warp in units of 256, out of one of a multiprocessor's four quarters.
  constexpr std::int64_t kRegisterUnit = 256;
  constexpr std::int64_t kQuarters = 4;
  constexpr std::int64_t kSharedUnit = 128;
  const auto padded = [](std::int64_t value, std::int64_t unit) { return (value + unit - 1) / unit * unit; };

  const std::int64_t warps = std::max<std::int64_t>(1, padded(shape.threads, kWarp) / kWarp);
  std::int64_t most = std::min(limits.blocks, limits.threads / kWarp / warps);
  if (shape.registers > 0) {
    const std::int64_t per_warp = padded(shape.registers * kWarp, kRegisterUnit);
    most = std::min(most, limits.registers / kQuarters / per_warp * kQuarters / warps);
  }
  if (const std::int64_t shared = shape.shared_bytes + limits.reserved_shared_bytes; shared > 0)
    most = std::min(most, limits.shared_bytes / padded(shared, kSharedUnit));
  return std::max<std::int64_t>(1, most);
}

double waves(const LaunchShape& shape, const SmLimits& limits) {
  const std::int64_t places =
      resident_blocks(shape, limits) * std::max<std::int64_t>(1, limits.multiprocessors);
  return static_cast<double>(shape.blocks) / static_cast<double>(places);
}

}  // namespace fullwarp::jobs
