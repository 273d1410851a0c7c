#pragma once

#include <string_view>

// The files of this folder, embedded at build time.
namespace fullwarp::cli::completions {

[[nodiscard]] std::string_view bash();
[[nodiscard]] std::string_view zsh();
[[nodiscard]] std::string_view fish();

}  // namespace fullwarp::cli::completions
