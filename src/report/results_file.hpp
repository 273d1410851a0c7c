#pragma once

#include <filesystem>
#include <functional>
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

/// The path "-" is standard input.
[[nodiscard]] ResultsFile read_results_file(const std::filesystem::path& path);

/// Without the `request` records: a load writes millions, and no table shows them. Secrets are hidden.
[[nodiscard]] Results parse_results(const Catalog& catalog, std::string_view text, const std::string& source);
[[nodiscard]] Results read_results(const Catalog& catalog, const std::filesystem::path& path);

/// With them, and one at a time. Secrets are not hidden.
void for_each_record(const ResultsFile& file, const std::function<void(const Record&)>& take);

}  // namespace fullwarp::report
