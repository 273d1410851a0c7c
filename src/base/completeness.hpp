#pragma once

#include <optional>
#include <string>

#include "base/run.hpp"

namespace fullwarp {

/// The `status` of the run's `end` record, or "incomplete" if it should have one and does not. Empty for a
/// run from before that record existed, unless it shows in another way that it was cut.
[[nodiscard]] std::string end_status(const Run& run);

/// A sentence, without its full stop, for a run that did not get to its end.
[[nodiscard]] std::optional<std::string> why_incomplete(const Run& run);

}  // namespace fullwarp
