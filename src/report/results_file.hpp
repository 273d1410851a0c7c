#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/run.hpp"
#include "report/catalog.hpp"

// Each throws `InvalidInput`, naming the line. A run's last line that was cut short is only a warning.
namespace fullwarp::report {

struct ResultsFile {
  /// Its name, for messages.
  std::string source;
  std::string text;
};

struct Results {
  /// Each environment record starts one, so files may be joined with `cat`.
  std::vector<Run> runs;
  std::vector<std::string> warnings;
};

/// `those_shown` leaves out the kinds that are only for CSV.
enum class RecordsToRead : std::uint8_t { those_shown, all };

/// The path "-" is standard input. Secrets are hidden.
[[nodiscard]] Results read_results(const Catalog& catalog, const std::filesystem::path& path,
                                   RecordsToRead wanted = RecordsToRead::those_shown);

// The same in two steps, for a file that may hold something else.
[[nodiscard]] ResultsFile read_results_file(const std::filesystem::path& path);
[[nodiscard]] Results parse_results(const Catalog& catalog, std::string_view text, const std::string& source);

}  // namespace fullwarp::report
