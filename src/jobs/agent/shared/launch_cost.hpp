#pragma once

#include "jobs/agent/shared/occupancy.hpp"
#include "jobs/agent/shared/trace.hpp"

namespace fullwarp::jobs {

/// What any kernel or copy takes, however little it does. More multiprocessors do not shorten it.
inline constexpr double kFixedPartSeconds = 1.5e-6;

/// A wide kernel that lasts so long holds its neighbours up, and outweighs the cost of moving it.
inline constexpr double kLongKernelSeconds = 50e-6;

/// What one launch of that duration asks of the device.
[[nodiscard]] Slice cost_of_launch(const KernelTotal& kernel, double seconds, const SmLimits& limits);

}  // namespace fullwarp::jobs
