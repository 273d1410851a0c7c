#pragma once

#include <span>

#include "core/records/share.hpp"
#include "share/agent/protocol.hpp"

namespace fullwarp::share {

/// What a job's processes reported, as one record that lacks only its names.
[[nodiscard]] records::Steering steering_record(std::span<const agent::SteeringReport> processes);

}  // namespace fullwarp::share
