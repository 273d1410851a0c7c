#pragma once

#include <span>
#include <string>
#include <vector>

#include "jobs/local/resource_model.hpp"
#include "jobs/results/records.hpp"

namespace fullwarp::jobs {

/// The fields that say where a job goes.
[[nodiscard]] records::Placement placement_of(JobId job, std::size_t place, const Limits& limits,
                                              const ResourceModel& resources);

/// A plan in words. `jobs` are the problem's tasks.
[[nodiscard]] std::vector<records::PlannedJob> explain(const JobPlan& plan, const PlanningProblem& problem,
                                                       std::span<const JobId> jobs,
                                                       const ResourceModel& resources);

}  // namespace fullwarp::jobs
