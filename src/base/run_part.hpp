#pragma once

#include <functional>
#include <string>

#include "base/run.hpp"

namespace fullwarp {

/// Runs one part of a longer measurement. If it fails, that becomes the finding `id`, and costs the others
/// nothing.
void run_part(const std::string& id, Recorder& recorder, const std::function<void()>& section);

}  // namespace fullwarp
