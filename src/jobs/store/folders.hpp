#pragma once

#include <filesystem>
#include <string>
#include <string_view>

// Where things are stored, and under which names. Changing either orphans what users have stored.
namespace fullwarp::jobs {

/// A hash, as 32 hexadecimal digits.
[[nodiscard]] std::string digest(std::string_view bytes);

/// fullwarp's folder under XDG_CACHE_HOME or XDG_STATE_HOME. Throws `InvalidInput` if there is no home.
[[nodiscard]] std::filesystem::path cache_folder();
[[nodiscard]] std::filesystem::path state_folder();

}  // namespace fullwarp::jobs
