#pragma once

#include <optional>

#include "base/run_records.hpp"
#include "jobs/local/resource_model.hpp"

namespace fullwarp::jobs {

/// Plans the batch on other layouts of each card that is under MIG, and gives the commands for the best if it
/// is clearly faster. It changes nothing.
[[nodiscard]] std::optional<records::Finding> advise_on_mig(const ResourceModel& resources,
                                                            const PlanningProblem& problem,
                                                            const JobPlan& plan);

}  // namespace fullwarp::jobs
