#pragma once

#include <span>
#include <string>

#include "jobs/agent/libraries.hpp"

// Where a program under MPS would not do what it does alone.
namespace fullwarp::jobs::agent {

/// Our daemon serves one device and hides the others. A program that has chosen another by itself would find
/// no GPU, and might quietly compute on the CPU. This must come before the driver connects to the daemon.
void leave_mps_for_own_device(const std::string& served, const std::string& chosen);

/// Those that make a context or load code. A launch may load code too.
[[nodiscard]] std::span<const abi::DriverCall> calls_that_mps_may_refuse();

/// Tells the runner, through the attempt's folder, if that is what a call's result means.
void note_if_refused_by_mps(int result, const std::string& folder);

}  // namespace fullwarp::jobs::agent
