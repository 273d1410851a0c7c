#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/run.hpp"

namespace fullwarp::report {

struct Results {
  /// Each environment record starts one, so files may be joined with `cat`.
  std::vector<Run> runs;
  std::vector<std::string> warnings;
};

/// A load writes millions of `request` records, and no table shows them.
enum class Requests : std::uint8_t { skip, keep };

/// Throws `InvalidInput`, naming the line. A last line that was cut short is only a warning.
[[nodiscard]] Results parse_results(std::string_view text, const std::string& source,
                                    Requests requests = Requests::skip);

/// The path "-" is standard input.
[[nodiscard]] Results read_results(const std::filesystem::path& path, Requests requests = Requests::skip);

}  // namespace fullwarp::report
