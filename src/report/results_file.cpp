#include "report/results_file.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error_context.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "base/units.hpp"
#include "device/cpu/host.hpp"
#include "measure/records.hpp"

namespace fullwarp::report {
namespace {

/// Each takes up to a few kilobytes.
constexpr std::size_t kMostRecords = 2'000'000;

constexpr std::string_view kStartOfRun = R"({"kind":"environment",)";

void add_record(const Catalog& catalog, Record record, Results& results, const std::string& source) {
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
  catalog.check(record);
  if (record.kind() == "request") return;
  results.runs.back().records.push_back(std::move(record));
}

/// Joining files leaves each one's byte order mark at the start of a line.
std::string_view content_of(std::string_view line) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  return trim(line.starts_with(kByteOrderMark) ? line.substr(kByteOrderMark.size()) : line);
}

bool is_request(std::string_view line) {
  return line.starts_with(R"({"kind":"request",)") && line.ends_with('}');
}

/// Calls `take` with each line that is not blank, its number, and whether a crash may have cut it.
template <class Take>
void for_each_line(std::string_view text, Take take) {
  const bool has_line_end = text.ends_with('\n');
  // After a power cut, a file may end in zeros.
  text = text.substr(0, text.find_last_not_of(std::string_view(" \t\r\n\0", 5)) + 1);
  // Old Mac line ends; JSON itself never holds a raw carriage return.
  const char line_end = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::size_t size = std::min(text.size(), text.find(line_end));
    std::string_view line = content_of(text.substr(0, size));
    text.remove_prefix(std::min(text.size(), size + 1));
    // `cat` joins the next file's first line to a line that was cut.
    for (std::size_t next = 0; (next = line.find(kStartOfRun, 1)) != std::string_view::npos;) {
      const std::string_view cut = line.substr(0, std::min(next, line.substr(0, next).find('\0')));
      if (!cut.empty()) take(cut, number, true);
      line.remove_prefix(next);
    }
    if (line.empty()) continue;
    const bool is_last = text.empty() && !(has_line_end && line.ends_with('}'));
    take(line, number, is_last || text.starts_with(kStartOfRun));
  }
}

/// Empty for a line that `may_be_cut`, and is.
std::optional<Record> parse_line(std::string_view line, const std::string& where, bool may_be_cut) {
  try {
    return Record::parse(line);
  } catch (const InvalidInput& error) {
    if (may_be_cut && line.starts_with('{')) return std::nullopt;
    const std::string hint = pasting_hint(line);
    throw InvalidInput(
        fmt::format("{}: {}{}", where, error.what(),
                    hint.empty() ? ". A results file has one JSON object on each line" : hint));
  }
}

}  // namespace

Results parse_results(const Catalog& catalog, std::string_view text, const std::string& source) {
  std::size_t count = 0;
  for_each_line(text, [&](std::string_view line, std::size_t, bool) {
    if (!is_request(line) && ++count > kMostRecords)
      throw InvalidInput(
          fmt::format("{}: it has more than {} records, not counting requests. Split it between runs", source,
                      kMostRecords));
  });
  Results results;
  for_each_line(text, [&](std::string_view line, std::size_t number, bool may_be_cut) {
    if (is_request(line) && !results.runs.empty()) return;
    const std::string where = fmt::format("{}:{}", source, number);
    if (std::optional<Record> record = parse_line(line, where, may_be_cut && !results.runs.empty())) {
      with_context(where, [&] { add_record(catalog, std::move(*record), results, source); });
    } else {
      results.warnings.push_back(where + ": the last line is incomplete, and was left out");
      results.runs.back().has_cut_line = true;
    }
  });
  if (results.runs.empty()) throw InvalidInput(source + ": it holds no records");
  // Earlier releases wrote secrets.
  for (Run& run : results.runs) {
    SecretFilter filter(run.records);
    for (Record& record : run.records) record = filter.hide(std::move(record));
  }
  return results;
}

void for_each_record(const ResultsFile& file, const std::function<void(const Record&)>& take) {
  for_each_line(file.text, [&](std::string_view line, std::size_t number, bool may_be_cut) {
    if (const std::optional<Record> record =
            parse_line(line, fmt::format("{}:{}", file.source, number), may_be_cut))
      take(*record);
  });
}

ResultsFile read_results_file(const std::filesystem::path& path) {
  const bool piped = path == "-";
  if (std::error_code unreadable; std::filesystem::exists(path / "results.jsonl", unreadable))
    throw InvalidInput(fmt::format("{} is a folder. Name its file, {}", quote(path.native()),
                                   quote((path / "results.jsonl").native())));
  return {piped ? "standard input" : printable(path.native()),
          decode_text(read_file(piped ? "/dev/stdin" : path,
                                std::max(2 * kGiB, cpu::Host().available_memory().value_or(0) / 3)))};
}

Results read_results(const Catalog& catalog, const std::filesystem::path& path) {
  const ResultsFile file = read_results_file(path);
  return parse_results(catalog, file.text, file.source);
}

}  // namespace fullwarp::report
