#include <algorithm>
#include <memory>

#include "base/files.hpp"
#include "base/output_path.hpp"
#include "cli/features.hpp"
#include "command/console.hpp"
#include "command/outputs.hpp"
#include "command/reserved_output.hpp"
#include "report/formats/formats.hpp"

namespace fullwarp::cli {

using namespace command;

namespace {

struct ReportFlags {
  std::vector<std::string> files;
  std::optional<std::string> html, csv, markdown;
};

int run_report(const report::Catalog& catalog, const ReportFlags& options) {
  check_outputs({options.html, options.csv, options.markdown}, options.files);
  std::vector<Run> runs;
  const auto wanted = options.csv ? report::RecordsToRead::all : report::RecordsToRead::those_shown;
  for (const std::string& path : options.files)
    std::ranges::move(read_runs(catalog, path, wanted), std::back_inserter(runs));

  const ReservedOutput html(options.html, kHtmlFormat);
  const ReservedOutput markdown(options.markdown, kMarkdownFormat);
  const ReservedOutput csv(options.csv, kCsvFormat);
  if (options.html || options.markdown) {
    const report::Document document = report::compose(catalog, runs, report::Detail::everything);
    if (options.html) write_file(*options.html, report::to_html(document));
    if (options.markdown) write_file(*options.markdown, report::to_markdown(document));
  }
  if (options.csv == "-") {
    report::write_csv(runs, [](std::string_view text) { write_file("-", text); });
  } else if (options.csv) {
    ReplacedFile table(*options.csv);
    report::write_csv(runs, [&](std::string_view text) { table.write(text); });
    table.commit();
  }
  if (std::ranges::none_of(given({options.html, options.csv, options.markdown}), is_standard_output))
    print_tables(report::compose(catalog, runs, report::Detail::figures));
  return kDone;
}

Action declare_report(Flags flags) {
  const auto options = std::make_shared<ReportFlags>();
  flags.operands("RESULTS", "Files of records (.jsonl); - is standard input", options->files);
  flags.path("--html", "FILE", "Write one offline page, with charts", options->html);
  flags.path("--csv", "FILE", "Write a row for each record", options->csv);
  flags.path("--markdown", "FILE", "Write the tables as Markdown; - prints it in their place",
             options->markdown);
  return [options](const Invocation& invocation) { return run_report(invocation.catalog, *options); };
}

}  // namespace

const Command kReportCommand{"report", "Show stored results again, or convert them",
                             "fullwarp report a100.jsonl h100.jsonl --html both.html", declare_report};

}  // namespace fullwarp::cli
