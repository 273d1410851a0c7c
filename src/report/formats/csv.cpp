#include <fmt/format.h>

#include <map>
#include <utility>

#include "core/records/machine.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "fullwarp/core/error.hpp"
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

void write_csv(std::span<const ResultsFile> files, const std::function<void(std::string_view)>& write) {
  constexpr std::size_t kMostColumns = 4096;
  // Each row names its run and its hardware, so that rows from several machines can be sorted and filtered.
  std::vector<std::string> header{"run", "run_file", "run_hardware"};
  std::map<std::string, std::size_t> column_of;
  for (const ResultsFile& file : files) {
    for_each_record(file, [&](const Record& record) {
      for (const Record::Cell& cell : record.cells()) {
        if (column_of.try_emplace(cell.key, header.size()).second) header.push_back(csv_field(cell.key));
      }
      if (header.size() > kMostColumns)
        throw InvalidInput(
            fmt::format("{}: the CSV file would have more than {} columns", file.source, kMostColumns));
    });
  }

  // Jobs have a `run` of their own, and a reader would keep only one of two columns with that name.
  if (column_of.contains("run")) header.front() = "run_number";

  std::string text = join(header, ",") + "\r\n";
  std::vector<std::string> context;
  int run = 0;
  for (const ResultsFile& file : files) {
    for_each_record(file, [&](const Record& record) {
      if (record.kind() == records::Environment::kKind) {
        const auto environment = record.as<records::Environment>();
        context = {std::to_string(++run), csv_field(file.source),
                   csv_field(environment.gpu.value_or(environment.cpu.value_or("")))};
      }
      std::vector<std::string> row = context;
      row.resize(header.size());
      for (Record::Cell& cell : record.cells())
        row[column_of[cell.key]] = csv_field(std::move(cell.text), cell.is_string);
      text.append(join(row, ",")).append("\r\n");
      if (text.size() > kMiB) write(std::exchange(text, {}));
    });
  }
  write(text);
}

}  // namespace fullwarp::report
