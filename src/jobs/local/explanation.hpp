#pragma once

#include <span>
#include <string>
#include <vector>

#include "jobs/local/workload.hpp"
#include "jobs/results/records.hpp"

namespace fullwarp::jobs {

/// The fields that say where a job goes.
[[nodiscard]] records::Placement placement_of(std::size_t job, std::size_t place, const Limits& limits,
                                              const Workload& workload);

/// A plan in words. `jobs` are the problem's tasks.
[[nodiscard]] std::vector<records::PlannedJob> explain(const Plan& plan, const Problem& problem,
                                                       std::span<const std::size_t> jobs,
                                                       const Workload& workload);

}  // namespace fullwarp::jobs
