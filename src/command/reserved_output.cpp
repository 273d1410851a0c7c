#include "command/reserved_output.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.hpp"
#include "base/files.hpp"
#include "base/output_path.hpp"
#include "base/record.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "base/units.hpp"
#include "fullwarp/core/error.hpp"
#include "measure/records.hpp"

namespace fullwarp::command {
namespace {

std::string head_of(const std::string& path) {
  // An environment record holds the command line, which may be this long.
  std::string bytes(4 * kMiB, '\0');
  bytes.resize(File::open(path).read(bytes.data(), bytes.size()));
  return decode_text(std::move(bytes));
}

bool is_our_results(std::string_view head) {
  head = trim(head);
  if (head.starts_with(R"({"kind":"environment","schema":)")) return true;
  // A tool such as jq may have spelled it anew.
  bool is_environment = false;
  return !attempt([&] {
    const Record first = Record::parse(head.substr(0, head.find_first_of("\r\n")));
    std::int64_t schema = 0;
    first.read("schema", schema);
    is_environment = first.kind() == records::Environment::kKind;
  }) && is_environment;
}

bool is_our_html(std::string_view head) {
  constexpr std::size_t kBeforeTheStyle = 512;
  return head.starts_with("<!DOCTYPE html>") &&
         head.substr(0, kBeforeTheStyle).find("<title>fullwarp report</title>") != std::string_view::npos;
}

/// A page of notes about fullwarp may have the same title, but not the same sections.
bool is_our_markdown(std::string_view head) {
  const std::string_view title = trim(head.substr(0, head.find('\n')));
  const std::string_view rest = trim(head.substr(title.size()));
  const std::string_view section = trim(rest.substr(0, rest.find('\n')));
  const bool has_summary =
      section.starts_with("## Summary") && rest.find("\n## Machine") != std::string_view::npos;
  return (title == "# fullwarp" || title.starts_with("# fullwarp: ")) &&
         (has_summary || section == "## Machine" || section == "## Incomplete");
}

bool is_our_csv(std::string_view head) {
  return head.starts_with("run,run_file,run_hardware,") ||
         head.starts_with("run_number,run_file,run_hardware,");
}

/// Every format has the command line that made it near its start. A job's own --dry-run comes later.
bool is_a_plan(std::string_view head) {
  const std::string_view command = head.substr(std::min(head.find("fullwarp run "), head.size()));
  return command.substr(0, command.find_first_of("\n<")).find(" --dry-run") != std::string_view::npos;
}

}  // namespace

const report::OutputFormat kResultsFormat{"results", is_our_results};
const report::OutputFormat kHtmlFormat{"an HTML report", is_our_html};
const report::OutputFormat kMarkdownFormat{"a Markdown report", is_our_markdown};
const report::OutputFormat kCsvFormat{"a CSV report", is_our_csv};

void require_replaceable(const std::string& path, const report::OutputFormat& format) {
  if (std::error_code unreadable; std::filesystem::is_block_file(path, unreadable))
    throw InvalidInput(fmt::format("{} is a disk, and would be overwritten. Name a file", quote(path)));
  if (!holds_data(path)) return;
  const std::string head = head_of(path);
  if (format.matches(head)) return;
  std::string contents = "holds something else";
  for (const report::OutputFormat& known : {kResultsFormat, kHtmlFormat, kMarkdownFormat, kCsvFormat}) {
    if (known.matches(head)) contents = std::string("holds ") + known.name;
  }
  throw InvalidInput(fmt::format(
      "{} {}, and would be overwritten with {}. Name another file for the output, or delete this one first",
      quote(path), contents, format.name));
}

void require_no_measurements(const std::string& path) {
  if (!holds_data(path) || is_a_plan(head_of(path))) return;
  throw InvalidInput(fmt::format(
      "{} holds measurements, and would be overwritten with a plan. Name another file for the dry run",
      quote(path)));
}

ReservedOutput::ReservedOutput(const std::optional<std::string>& path, const report::OutputFormat& format) {
  if (!path || path == "-") return;
  if (!is_a_stream(*path)) lock_.emplace(*path);
  require_replaceable(*path, format);
}

}  // namespace fullwarp::command
