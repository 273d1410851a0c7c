#pragma once

#include <filesystem>
#include <string>
#include <vector>

// SQLite's locks cannot be trusted on a network file system, so each host writes a file of its own.
namespace fullwarp::jobs {

/// "STEM.sqlite" for the first host to ask in that folder, and "STEM-HOST.sqlite" for the others.
[[nodiscard]] std::filesystem::path own_database(const std::filesystem::path& folder,
                                                 const std::string& stem);

/// Those of the other hosts, the latest written first.
[[nodiscard]] std::vector<std::filesystem::path> other_databases(const std::filesystem::path& folder,
                                                                 const std::string& stem);

}  // namespace fullwarp::jobs
