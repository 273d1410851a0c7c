#pragma once

#include "jobs/local/reporter.hpp"

namespace fullwarp::jobs {

/// On a terminal, a table of the running jobs that redraws itself; elsewhere, a line for each event. With
/// `jobs_print`, the jobs write to the same stream, and there is no table.
[[nodiscard]] Listeners batch_listeners(bool jobs_print = false);

}  // namespace fullwarp::jobs
