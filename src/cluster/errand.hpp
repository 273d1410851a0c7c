#pragma once

#include <functional>

#include "cluster/slurm.hpp"
#include "core/progress.hpp"

namespace fullwarp::cluster {

/// Submits jobs through `submit`, and returns once they have all left the queue. After a signal or an error
/// it cancels them first, and gives them a little time to write what they have.
void run_errand(const Slurm& slurm, const std::function<void()>& submit, const Progress& progress);

}  // namespace fullwarp::cluster
