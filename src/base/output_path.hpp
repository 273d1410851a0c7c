#pragma once

#include <filesystem>
#include <optional>

// What stands at the path of an output.
namespace fullwarp {

/// Follows links, also to a file that is not there yet, so that replacing a file keeps a link to it.
[[nodiscard]] std::filesystem::path link_target(const std::filesystem::path& path);

/// For /dev/stdout, /dev/fd/3 and their like.
[[nodiscard]] std::optional<int> descriptor_named(const std::filesystem::path& path);

/// A pipe, a device or an inherited descriptor: it is written in place, and never replaced.
[[nodiscard]] bool is_a_stream(const std::filesystem::path& path);

/// Whether writing there would replace anything. The path "-" is standard output.
[[nodiscard]] bool holds_data(const std::filesystem::path& path);

/// By any name, such as "-", /dev/stdout, or that of the file which the shell has sent it to.
[[nodiscard]] bool is_standard_output(const std::filesystem::path& path);

}  // namespace fullwarp
