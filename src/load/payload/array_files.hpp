#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>
#include <vector>

#include "load/payload/array.hpp"

namespace fullwarp::load {

/// Whether it starts as a .npy file does.
[[nodiscard]] bool is_npy(std::string_view bytes);

/// NumPy's format, in either byte order and either order of axes. Throws `InvalidInput`.
[[nodiscard]] Array parse_npy(std::string_view bytes);

/// Every tensor, under its own name. Throws `InvalidInput`, naming the file.
[[nodiscard]] std::vector<Array> read_safetensors(const std::filesystem::path& path);

}  // namespace fullwarp::load
