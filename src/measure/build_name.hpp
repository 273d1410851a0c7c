#pragma once

#include <string>

namespace fullwarp::measure {

/// The version, a hash of the sources, and the CUDA toolkit.
[[nodiscard]] std::string build_name();

}  // namespace fullwarp::measure
