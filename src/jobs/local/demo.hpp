#pragma once

#include <string>

#include "jobs/queue/job.hpp"

// A short batch that needs nothing installed: one job of wide kernels, one of tiny ones, and one that is
// mostly host time.
namespace fullwarp::jobs {

/// The hidden command that runs `run_demo_job`.
inline constexpr const char* kDemoJobCommand = "demo-job";

[[nodiscard]] Batch demo_batch(const std::string& fullwarp);

/// Throws `Unsupported` without a GPU.
void run_demo_job(const std::string& name);

}  // namespace fullwarp::jobs
