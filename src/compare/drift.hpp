#pragma once

#include <span>

// Whether a figure has stopped moving. A series may be short, since a run may take minutes.
namespace fullwarp::compare {

/// Whether the end of a warm-up shows that more of it would change nothing. One value shows nothing.
[[nodiscard]] bool has_settled(std::span<const double> warm_up);

/// For a series too short for `changes_level`: whether it only continues the way that the warm-up went.
[[nodiscard]] bool continues_trend(std::span<const double> warm_up, std::span<const double> values);

/// Whether measured values end at another level than they began.
[[nodiscard]] bool changes_level(std::span<const double> values);

}  // namespace fullwarp::compare
