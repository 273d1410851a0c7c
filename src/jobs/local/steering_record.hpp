#pragma once

#include <span>

#include "jobs/agent/shared/protocol.hpp"
#include "jobs/results/records.hpp"

namespace fullwarp::jobs {

/// What a job's processes reported, as one record that lacks only its names.
[[nodiscard]] records::Steering steering_record(std::span<const agent::SteeringReport> processes);

}  // namespace fullwarp::jobs
