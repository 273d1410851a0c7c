#include "report/results_file.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/error_context.hpp"
#include "core/files.hpp"
#include "core/records/machine.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "cpu/host.hpp"
#include "report/compose.hpp"

namespace fullwarp::report {
namespace {

void add_record(Record record, Results& results, const std::string& source) {
  if (record.kind() == records::Environment::kKind) {
    std::int64_t schema = 0;
    record.read("schema", schema);
    if (schema < 1 || schema > records::kSchema) {
      throw InvalidInput(fmt::format("it has schema {}, and this fullwarp reads schema {}. Use a newer one",
                                     schema, records::kSchema));
    }
    results.runs.push_back({.source = source});
  } else if (results.runs.empty()) {
    throw InvalidInput(
        fmt::format("a results file starts with an `environment` record, not {}", quote(record.kind())));
  }
  check_record(record);
  results.runs.back().records.push_back(std::move(record));
}

/// Joining files leaves each one's byte order mark at the start of a line.
std::string_view content_of(std::string_view line) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  return trim(line.starts_with(kByteOrderMark) ? line.substr(kByteOrderMark.size()) : line);
}

}  // namespace

Results parse_results(std::string_view text, const std::string& source, Requests requests) {
  Results results;
  // Old Mac line ends; JSON itself never holds a raw carriage return.
  const bool only_returns = text.find('\n') == std::string_view::npos;
  const std::vector<std::string_view> lines = split(text, only_returns ? '\r' : '\n');
  for (std::size_t index = 0; index < lines.size(); ++index) {
    const std::string_view line = content_of(lines[index]);
    const bool is_request =
        line.starts_with(R"({"kind":"request",)") && line.ends_with('}') && !results.runs.empty();
    if (line.empty() || (is_request && requests == Requests::skip)) continue;
    const std::string where = fmt::format("{}:{}", source, index + 1);
    Record record;
    try {
      record = Record::parse(line);
    } catch (const InvalidInput& error) {
      const bool cut_by_a_crash = index + 1 == lines.size() && !results.runs.empty() && line.starts_with('{');
      if (!cut_by_a_crash) {
        throw InvalidInput(
            fmt::format("{}: {}. A results file has one JSON object on each line", where, error.what()));
      }
      results.warnings.push_back(where + ": the last line is incomplete, and was left out");
      break;
    }
    with_context(where, [&] { add_record(std::move(record), results, source); });
  }
  if (results.runs.empty()) throw InvalidInput(source + ": it holds no records");
  return results;
}

Results read_results(const std::filesystem::path& path, Requests requests) {
  const bool piped = path == "-";
  return parse_results(
      decode_text(read_file(piped ? "/dev/stdin" : path,
                            std::max(2 * kGiB, cpu::Host().available_memory().value_or(0) / 3))),
      piped ? "standard input" : printable(path.native()), requests);
}

}  // namespace fullwarp::report
