#pragma once

#include <optional>

#include "base/run_records.hpp"
#include "jobs/local/workload.hpp"

namespace fullwarp::jobs {

/// Plans the batch on other layouts of each card that is under MIG, and gives the commands for the best if it
/// is clearly faster. It changes nothing.
[[nodiscard]] std::optional<records::Finding> advise_on_mig(const Workload& workload, const Problem& problem,
                                                            const Plan& plan);

}  // namespace fullwarp::jobs
