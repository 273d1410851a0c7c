#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/completeness.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "fullwarp/core/error.hpp"
#include "measure/records.hpp"
#include "report/formats/formats.hpp"

namespace fullwarp::report {
namespace {

/// A cell may have tabs and several lines, and no other control character.
std::string without_controls(std::string_view text) {
  std::string result;
  for (std::size_t end = 0; (end = text.find_first_of("\t\n")) != std::string_view::npos;
       text.remove_prefix(end + 1))
    result.append(printable(text.substr(0, end))).append(1, text[end]);
  return result + printable(text);
}

std::string csv_field(std::string_view raw, bool is_string = true) {
  std::string text = without_controls(raw);
  // A spreadsheet would run text that starts like a formula.
  const std::string_view start = trim(text).substr(0, 1);
  if (is_string && !start.empty() && std::string_view("=+-@").find(start) != std::string_view::npos)
    text.insert(0, "'");
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  return fmt::format("\"{}\"", join(split(text, '"'), "\"\""));
}

/// The keys of all the records, in the order of their first appearance.
struct CsvColumns {
  std::vector<std::string> titles;
  std::map<std::string, std::size_t> index_of;
};

CsvColumns columns_of(std::span<const Run> runs) {
  constexpr std::size_t kMostColumns = 4096;
  constexpr std::size_t kRunColumns = 3;
  CsvColumns columns;
  for (const Run& run : runs) {
    for (std::size_t i = 0; i < run.records.size(); ++i) {
      for (const std::string& key : run.records.keys_at(i)) {
        if (columns.index_of.try_emplace(key, columns.titles.size()).second)
          columns.titles.push_back(csv_field(key));
      }
    }
    if (kRunColumns + columns.titles.size() > kMostColumns)
      throw InvalidInput(
          fmt::format("{}: the CSV file would have more than {} columns", run.source, kMostColumns));
  }
  return columns;
}

}  // namespace

void write_csv(std::span<const Run> runs, const std::function<void(std::string_view)>& write) {
  const CsvColumns columns = columns_of(runs);
  // Each row names its run and its hardware, so that rows from several machines can be sorted and filtered.
  // A record may have a `run` of its own, and a reader would keep only one of two columns with that name.
  std::vector<std::string> header{columns.index_of.contains("run") ? "run_number" : "run", "run_file",
                                  "run_hardware"};
  const bool has_status = std::ranges::any_of(runs, [](const Run& run) { return !end_status(run).empty(); });
  if (has_status) header.emplace_back("run_status");
  header.insert(header.end(), columns.titles.begin(), columns.titles.end());

  std::string text = join(header, ",") + "\r\n";
  for (std::size_t number = 1; const Run& run : runs) {
    const auto environment = run.records.front().as<records::Environment>();
    std::vector<std::string> context{std::to_string(number++), csv_field(run.source),
                                     csv_field(environment.gpu.value_or(environment.cpu.value_or("")))};
    if (has_status) context.push_back(csv_field(end_status(run)));
    for (std::size_t i = 0; i < run.records.size(); ++i) {
      std::vector<std::string> row = context;
      row.resize(header.size());
      for (const Record::Cell& cell : run.records[i].cells())
        row[context.size() + columns.index_of.at(cell.key)] = csv_field(cell.text, cell.is_string);
      text.append(join(row, ",")).append("\r\n");
      if (text.size() <= kMiB) continue;
      write(text);
      text.clear();
    }
  }
  write(text);
}

}  // namespace fullwarp::report
