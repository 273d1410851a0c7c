#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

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
  return fmt::format("\"{}\"", fmt::join(split(text, '"'), "\"\""));
}

/// What must be known of all the records before the first row is written.
struct CsvLayout {
  std::vector<std::string> fields;
  std::map<std::string, std::size_t> column_of;
  /// Each with only the records that show how it ended and what its secrets are.
  std::vector<Run> runs;
};

CsvLayout layout_of(std::span<const ResultsFile> files) {
  constexpr std::size_t kMostColumns = 4096;
  constexpr std::size_t kRunColumns = 3;
  CsvLayout layout;
  for (const ResultsFile& file : files) {
    for_each_record(file, [&](const Record& record) {
      for (const Record::Cell& cell : record.cells()) {
        if (layout.column_of.try_emplace(cell.key, layout.fields.size()).second)
          layout.fields.push_back(csv_field(cell.key));
      }
      if (kRunColumns + layout.fields.size() > kMostColumns)
        throw InvalidInput(
            fmt::format("{}: the CSV file would have more than {} columns", file.source, kMostColumns));
      const std::string kind = record.kind();
      if (kind == "environment") layout.runs.emplace_back();
      if (kind == "environment" || kind == "end" || kind == "finding" || kind == "variant")
        layout.runs.back().records.push_back(record);
    });
  }
  return layout;
}

}  // namespace

void write_csv(std::span<const ResultsFile> files, const std::function<void(std::string_view)>& write) {
  const CsvLayout layout = layout_of(files);
  // Each row names its run and its hardware, so that rows from several machines can be sorted and filtered.
  // Jobs have a `run` of their own, and a reader would keep only one of two columns with that name.
  std::vector<std::string> header{layout.column_of.contains("run") ? "run_number" : "run", "run_file",
                                  "run_hardware"};
  const bool has_status =
      std::ranges::any_of(layout.runs, [](const Run& run) { return !end_status(run).empty(); });
  if (has_status) header.emplace_back("run_status");
  header.insert(header.end(), layout.fields.begin(), layout.fields.end());

  std::string text = join(header, ",") + "\r\n";
  std::vector<std::string> context;
  SecretFilter secrets;
  std::size_t runs = 0;
  for (const ResultsFile& file : files) {
    for_each_record(file, [&](const Record& record) {
      if (record.kind() == records::Environment::kKind) {
        const auto environment = record.as<records::Environment>();
        const Run& run = layout.runs.at(runs++);
        secrets = SecretFilter(run.records);
        context = {std::to_string(runs), csv_field(file.source),
                   csv_field(environment.gpu.value_or(environment.cpu.value_or("")))};
        if (has_status) context.push_back(csv_field(end_status(run)));
      }
      std::vector<std::string> row = context;
      row.resize(header.size());
      for (const Record::Cell& cell : secrets.hide(record).cells())
        row[context.size() + layout.column_of.at(cell.key)] = csv_field(cell.text, cell.is_string);
      text.append(join(row, ",")).append("\r\n");
      if (text.size() > kMiB) write(std::exchange(text, {}));
    });
  }
  write(text);
}

}  // namespace fullwarp::report
