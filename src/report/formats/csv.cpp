#include <fmt/format.h>

#include <map>

#include "core/records/machine.hpp"
#include "core/text.hpp"
#include "report/formats/formats.hpp"

namespace fullwarp::report {
namespace {

std::string csv_field(std::string text, bool is_string = true) {
  // A spreadsheet would run text that starts like a formula.
  const std::string_view start = trim(text).substr(0, 1);
  if (is_string && !start.empty() && std::string_view("=+-@").find(start) != std::string_view::npos)
    text.insert(0, "'");
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  return fmt::format("\"{}\"", fmt::join(split(text, '"'), "\"\""));
}

}  // namespace

std::string to_csv(std::span<const Run> runs) {
  // Each row names its run and its hardware, so that rows from several machines can be sorted and filtered.
  std::vector<std::string> header{"run", "run_file", "run_hardware"};
  std::map<std::string, std::size_t> column_of;
  std::vector<std::vector<std::string>> rows;
  for (const Run& run : runs) {
    const auto environment = run.records.front().as<records::Environment>();
    const std::vector<std::string> context{std::to_string(&run - runs.data() + 1), csv_field(run.source),
                                           csv_field(environment.gpu.value_or(environment.cpu.value_or("")))};
    for (const Record& record : run.records) {
      std::vector<std::string>& row = rows.emplace_back(context);
      for (const Record::Cell& cell : record.cells()) {
        const auto [column, is_new] = column_of.try_emplace(cell.key, header.size());
        if (is_new) header.push_back(csv_field(cell.key));
        row.resize(header.size());
        row[column->second] = csv_field(cell.text, cell.is_string);
      }
    }
  }

  std::string text = join(header, ",") + "\r\n";
  for (std::vector<std::string>& row : rows) {
    row.resize(header.size());
    text += join(row, ",") + "\r\n";
  }
  return text;
}

}  // namespace fullwarp::report
