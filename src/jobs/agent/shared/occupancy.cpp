#include "jobs/agent/shared/occupancy.hpp"

#include <algorithm>

namespace fullwarp::jobs {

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
