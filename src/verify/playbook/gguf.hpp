#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace fullwarp::verify {

/// Far more than any model has.
inline constexpr std::uint64_t kMostLayers = 1024;

/// The little of a GGUF file's header that tells its memory needs.
struct GgufHeader {
  std::string architecture;
  /// Whole numbers and flags by key, without the architecture in front. A list has one for each layer.
  std::map<std::string, std::vector<std::uint64_t>> numbers;
  /// Of all its parts, if the model is split.
  std::uint64_t file_bytes = 0;
};

/// Versions 2 and 3, little-endian. It reads no tensor. Throws `InvalidInput`.
[[nodiscard]] GgufHeader read_gguf_header(const std::filesystem::path& path);

}  // namespace fullwarp::verify
