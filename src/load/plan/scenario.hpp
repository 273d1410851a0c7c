#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "load/plan/settings.hpp"

namespace fullwarp::load {

/// The loads of a scenario file, with `flags` on top of each. Throws `InvalidInput`, naming the line.
[[nodiscard]] std::vector<Spec> read_scenario(const std::filesystem::path& path,
                                              std::span<const Setting> flags);

}  // namespace fullwarp::load
