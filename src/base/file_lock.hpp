#pragma once

#include <filesystem>
#include <optional>

#include "base/descriptor.hpp"

// Locks that last until the last copy of their descriptor is closed, in whatever process: so they tell
// whether something still lives, after any crash or reboot. Each makes the file if need be.
namespace fullwarp {

/// Empty if someone holds it.
[[nodiscard]] std::optional<Descriptor> try_lock(const std::filesystem::path& path);

/// These wait.
[[nodiscard]] Descriptor lock_shared(const std::filesystem::path& path);
[[nodiscard]] Descriptor lock_exclusive(const std::filesystem::path& path);

}  // namespace fullwarp
