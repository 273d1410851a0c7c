#include "command/outputs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <list>

#include "base/device_name.hpp"
#include "base/failure.hpp"
#include "base/files.hpp"
#include "base/interrupt.hpp"
#include "base/output_path.hpp"
#include "base/run_records.hpp"
#include "base/text.hpp"
#include "command/command.hpp"
#include "command/console.hpp"
#include "command/reserved_output.hpp"
#include "device/cpu/parallel.hpp"
#include "fullwarp/core/error.hpp"
#include "report/formats/formats.hpp"
#include "report/results_file.hpp"

namespace fullwarp::command {
namespace {

/// With "-" for standard output, by whatever name it was given.
std::vector<std::string> output_paths(const std::vector<std::optional<std::string>>& paths) {
  std::vector<std::string> present = given(paths);
  std::ranges::replace_if(present, is_standard_output, "-");
  return present;
}

std::list<ReservedOutput> reserve_all(const Destinations& destinations) {
  std::list<ReservedOutput> reserved;
  const auto reserve = [&](const std::vector<std::string>& paths, const report::OutputFormat& format) {
    for (const std::string& path : paths) {
      reserved.emplace_back(path, format);
      if (destinations.is_dry_run) require_no_measurements(path);
    }
  };
  reserve(destinations.jsonl, kResultsFormat);
  reserve(destinations.html, kHtmlFormat);
  reserve(destinations.markdown, kMarkdownFormat);
  return reserved;
}

struct RunOutcome {
  int exit_status;
  records::End end;
};

RunOutcome outcome_of(const std::function<bool(Recorder&)>& work, Recorder& recorder) {
  const auto failed = [](const char* why) {
    log(why);
    return RunOutcome{kCouldNotRun, {records::End::kFailed, why}};
  };
  try {
    const bool passed = work(recorder) && !recorder.run().has_failure();
    return {passed ? kDone : kFailed, {records::End::kComplete}};
  } catch (const Interrupted&) {
    log("interrupted; keeping what was measured");
    // What a shell reports for a process that the signal ended.
    return {128 + interrupting_signal(), {records::End::kInterrupted}};
  } catch (const std::bad_alloc&) {
    return failed("the host is out of memory");
  } catch (const std::exception& error) {
    return failed(error.what());
  }
}

/// Whoever reads the results later must not take the checks that never ran for passed.
records::Finding cut_short_warning(const records::End& end) {
  return {.id = records::Finding::kInterrupted,
          .status = records::status::kWarn,
          .message = fmt::format("{} stopped the command, so these results are incomplete",
                                 end.status == records::End::kInterrupted ? "a signal" : "an error")};
}

/// For a run that has measured nothing. A plan is a result even so, as is an empty list of channels.
bool is_worth_keeping(const Run& run, const RunOutcome& outcome, const Destinations& destinations) {
  if (outcome.end.status != records::End::kComplete) return false;
  return destinations.is_worth_keeping ? destinations.is_worth_keeping(run, outcome.exit_status == kDone)
                                       : outcome.exit_status == kDone;
}

std::vector<std::string> files_with_data(const Destinations& destinations) {
  std::vector<std::string> files;
  for (const auto* paths : {&destinations.jsonl, &destinations.html, &destinations.markdown})
    std::ranges::copy_if(*paths, std::back_inserter(files), holds_data);
  return files;
}

/// A job may have been given the same name for its own results.
void require_only_our_records(const std::vector<std::string>& paths, const Run& run) {
  for (const std::string& path : paths) {
    if (!holds_data(path)) continue;
    std::uint64_t written = 0;
    for (std::size_t i = 0; i < run.records.size(); ++i) written += run.records[i].line().size() + 1;
    if (File::open(path).size() == written) continue;
    throw InvalidInput(fmt::format(
        "a job or another program also wrote to {}, so it is mixed with fullwarp's records. Give --jsonl a "
        "file of its own",
        quote(path)));
  }
}

/// A reader that closes its pipe after the last result has lost nothing.
void add_end(Recorder& recorder, const records::End& end) {
  const std::optional<Failure> failure = attempt([&] { recorder.add(end); });
  if (failure && !failure->reason.ends_with(std::strerror(EPIPE))) throw Error(failure->reason);
}

/// Runs one step of the writing, whose failure must not cost the others.
using OutputStep = std::function<void(const std::function<void()>&)>;

void write_reports(const report::Catalog& catalog, const Destinations& destinations, const Recorder& recorder,
                   const OutputStep& try_output) {
  const std::span<const Run> runs(&recorder.run(), 1);
  const auto write = [&](const std::vector<std::string>& paths, const report::OutputFormat& format,
                         const auto& render) {
    for (const std::string& path : paths) {
      if (!recorder.replaces_earlier() && holds_data(path)) continue;
      try_output([&] {
        // A job may have made the file since it was reserved.
        require_replaceable(path, format);
        write_file(path, render(report::compose(catalog, runs, report::Detail::everything)));
      });
    }
  };
  write(destinations.html, kHtmlFormat, report::to_html);
  write(destinations.markdown, kMarkdownFormat, report::to_markdown);
  const auto is_printed = [](const std::vector<std::string>& paths) {
    return std::ranges::count(paths, "-") > 0;
  };
  if (!is_printed(destinations.jsonl) && !is_printed(destinations.html) &&
      !is_printed(destinations.markdown)) {
    try_output([&] {
      print_tables(destinations.screen ? report::Document{destinations.screen(catalog, runs.front())}
                                       : report::compose(catalog, runs, report::Detail::figures));
    });
  }
}

}  // namespace

std::vector<std::string> given(const std::vector<std::optional<std::string>>& paths) {
  std::vector<std::string> present;
  for (const auto& path : paths) {
    if (path) present.push_back(*path);
  }
  return present;
}

void check_outputs(const std::vector<std::optional<std::string>>& outputs,
                   const std::vector<std::string>& inputs) {
  std::vector<std::string> earlier;
  for (const std::string& path : output_paths(outputs)) {
    const auto is_same = [&](const std::string& other) {
      return path != "/dev/null" && same_file(path, other);
    };
    const auto is_input = [&](const std::string& input) {
      return is_same(input == "-" ? "/dev/stdin" : input);
    };
    if (path != "-" && std::ranges::any_of(inputs, is_input)) {
      throw InvalidInput(
          fmt::format("{} is an input, and would be overwritten. Choose another output", quote(path)));
    }
    if (std::ranges::any_of(earlier, is_same)) {
      throw InvalidInput(fmt::format("two outputs go to {}. Give each its own",
                                     path == "-" ? "standard output" : quote(path)));
    }
    require_writable(path);
    earlier.push_back(path);
  }
}

std::vector<std::string> files_named_in(const std::vector<std::string>& commands) {
  std::vector<std::string> files;
  for (std::string command : commands) {
    std::ranges::replace_if(
        command,
        [](char letter) {
          return std::string_view("\t\n;&|<>()='\"").find(letter) != std::string_view::npos;
        },
        ' ');
    for (const std::string_view word : split(command, ' ')) {
      if (holds_data(word)) files.emplace_back(word);
    }
  }
  return files;
}

void declare_device(Flags& flags, std::optional<Device>& device) {
  flags.option("--device", "cpu|cuda|cuda:N", "Where to work (default: the first GPU, else the CPU)",
               [&device](const std::string& text) { device = parse_device(text); });
}

void MeasureFlags::declare(Flags& flags) {
  declare_device(flags, device);
  flags.count("--threads", "CPU threads (default: every usable core)", 1, cpu::kMaxThreads, threads);
  outputs.declare(flags);
}

void OutputFlags::declare(Flags& flags) {
  flags.group("Output");
  flags.path("--jsonl", "FILE", "Write the records as they happen; - prints them in place of the tables",
             jsonl);
  flags.path("--html", "FILE", "Write a report with charts", html);
  flags.path("--markdown", "FILE", "Write the tables as Markdown; - prints it in their place", markdown);
}

void OutputFlags::check(const std::vector<std::string>& inputs,
                        std::vector<std::optional<std::string>> others) const {
  others.insert(others.end(), {jsonl, html, markdown});
  check_outputs(others, inputs);
}

Destinations OutputFlags::destinations() const {
  return {output_paths({jsonl}), output_paths({html}), output_paths({markdown})};
}

std::vector<Run> read_runs(const report::Catalog& catalog, const std::string& path,
                           report::RecordsToRead wanted) {
  report::Results results = report::read_results(catalog, path, wanted);
  for (const std::string& warning : results.warnings) log(warning);
  for (std::size_t number = 1; const Run& run : results.runs) {
    const std::string which = results.runs.size() > 1 ? fmt::format(", run {}", number++) : "";
    if (const auto why = catalog.describe_if_incomplete(run))
      log(fmt::format("{}{}: {}", run.source, which, *why));
  }
  return std::move(results.runs);
}

int measure_and_show(const report::Catalog& catalog, const Destinations& destinations,
                     const std::function<void(Recorder&)>& measure) {
  return judge_and_show(catalog, destinations, [&](Recorder& recorder) {
    measure(recorder);
    return true;
  });
}

int judge_and_show(const report::Catalog& catalog, const Destinations& destinations,
                   const std::function<bool(Recorder&)>& work) {
  const std::list<ReservedOutput> reserved = reserve_all(destinations);
  const std::vector<std::string> earlier_files = files_with_data(destinations);
  bool has_lost_output = false;
  Recorder recorder(
      destinations.jsonl,
      [&](const std::string& why) {
        log(why + "; going on without it");
        has_lost_output = true;
      },
      [&](const Record& record) { return catalog.is_result(record); });
  recorder.extend_environment(Record::of(records::ExpectedRecords{true, destinations.jobs}));
  catch_interrupts();
  const RunOutcome outcome = outcome_of(work, recorder);
  clear_progress();

  const OutputStep try_output = [&](const std::function<void()>& write) {
    if (const std::optional<Failure> failure = attempt(write)) {
      if (failure->reason != outcome.end.reason) log(failure->reason);
      has_lost_output = true;
    }
  };
  if (!recorder.run().records.empty()) {
    // A pipe that has closed refuses this record too. The reports still get it.
    if (outcome.end.status != records::End::kComplete)
      static_cast<void>(attempt([&] { recorder.add(cut_short_warning(outcome.end)); }));
    try_output([&] { add_end(recorder, outcome.end); });
    if (!recorder.replaces_earlier() && is_worth_keeping(recorder.run(), outcome, destinations))
      try_output([&] { recorder.replace_earlier(); });
    try_output([&] { recorder.flush(); });
    if (destinations.jobs && recorder.replaces_earlier() && !has_lost_output)
      try_output([&] { require_only_our_records(destinations.jsonl, recorder.run()); });
    write_reports(catalog, destinations, recorder, try_output);
  }
  for (const std::string& path : earlier_files) {
    if (!recorder.replaces_earlier())
      log(fmt::format("nothing was measured, so {} still holds the earlier run", quote(path)));
  }
  return has_lost_output ? kCouldNotRun : outcome.exit_status;
}

}  // namespace fullwarp::command
