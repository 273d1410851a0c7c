#pragma once

#include <functional>

#include "base/progress.hpp"
#include "slurm/slurm.hpp"

namespace fullwarp::slurm {

/// Submits jobs through `submit`, and returns once they have all left the queue. After a signal or an error
/// it cancels them first, and gives them a little time to write what they have.
/// A waiting job for which `is_given_up` holds is cancelled once the others are done.
void submit_and_wait(const Slurm& slurm, const std::function<void()>& submit, const Progress& progress,
                     const std::function<bool(const std::string& id)>& is_given_up = {});

}  // namespace fullwarp::slurm
