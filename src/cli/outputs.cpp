#include "cli/outputs.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/command.hpp"
#include "cli/console.hpp"
#include "core/device_name.hpp"
#include "core/failure.hpp"
#include "core/files.hpp"
#include "core/interrupt.hpp"
#include "core/records/verify.hpp"
#include "core/text.hpp"
#include "cpu/parallel.hpp"
#include "report/formats/formats.hpp"
#include "report/results_file.hpp"

namespace fullwarp::cli {
namespace {

/// Whoever reads the results later must not take the checks that never ran for passed.
void mark_as_cut_short(Recorder& recorder, std::string_view cause) {
  if (recorder.run().records.empty()) return;
  // A pipe that has closed refuses this record too. The reports still get it.
  static_cast<void>(attempt([&] {
    recorder.add(records::Finding{
        .id = records::Finding::kInterrupted,
        .status = records::status::kWarn,
        .message = fmt::format("{} stopped the command, so these results are incomplete", cause)});
  }));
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
  for (const std::string& path : given(outputs)) {
    const auto is_same = [&](const std::string& other) {
      return path != "/dev/null" && same_file(path, other);
    };
    if (path != "-" && std::ranges::any_of(inputs, is_same)) {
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

Destinations OutputFlags::destinations() const { return {given({jsonl}), given({html}), given({markdown})}; }

std::vector<Run> runs_in(const report::ResultsFile& file) {
  report::Results results = report::parse_results(file.text, file.source);
  for (const std::string& warning : results.warnings) log(warning);
  return std::move(results.runs);
}

int measure_and_show(const Destinations& destinations, const std::function<void(Recorder&)>& measure) {
  bool has_lost_records = false;
  Recorder recorder(destinations.jsonl, [&](const std::string& why) {
    log(why + "; going on without it");
    has_lost_records = true;
  });
  catch_interrupts();
  int status = kDone;
  try {
    measure(recorder);
    if (recorder.run().has_failure()) status = kFailed;
  } catch (const Interrupted&) {
    log("interrupted; keeping what was measured");
    mark_as_cut_short(recorder, "a signal");
    // What a shell reports for a process that the signal ended.
    status = 128 + interrupting_signal();
  } catch (const Error& error) {
    log(error.what());
    mark_as_cut_short(recorder, "an error");
    status = kCouldNotRun;
  }

  if (has_lost_records) status = kCouldNotRun;

  clear_progress();
  const std::span<const Run> runs(&recorder.run(), 1);
  if (recorder.run().records.empty()) return status;
  // One output that cannot be written must not cost the others.
  const auto deliver = [&](const std::function<void()>& write) {
    if (const std::optional<Failure> failure = attempt(write)) {
      log(failure->reason);
      status = kCouldNotRun;
    }
  };
  for (const std::string& path : destinations.html) {
    deliver([&] { write_file(path, report::to_html(report::compose(runs, report::Detail::everything))); });
  }
  for (const std::string& path : destinations.markdown) {
    deliver(
        [&] { write_file(path, report::to_markdown(report::compose(runs, report::Detail::everything))); });
  }
  const auto is_printed = [](const std::vector<std::string>& paths) {
    return std::ranges::count(paths, "-") > 0;
  };
  if (!is_printed(destinations.jsonl) && !is_printed(destinations.html) &&
      !is_printed(destinations.markdown)) {
    deliver([&] { print_tables(runs, destinations.detail); });
  }
  return status;
}

int judge_and_show(const Destinations& destinations, const std::function<bool(Recorder&)>& work) {
  bool passed = false;
  const int status = measure_and_show(destinations, [&](Recorder& recorder) { passed = work(recorder); });
  return status == kDone && !passed ? kFailed : status;
}

}  // namespace fullwarp::cli
