#pragma once

#include <filesystem>
#include <functional>

namespace fullwarp::link {

/// Has `write` make a whole file at a hidden path, and then gives it its name, on disk. It never replaces a
/// file, even one that has only just appeared. Throws `InvalidInput`, and then leaves nothing behind.
void write_new_file(const std::filesystem::path& path,
                    const std::function<void(const std::filesystem::path& temporary)>& write);

}  // namespace fullwarp::link
