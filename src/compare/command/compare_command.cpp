#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "base/interrupt.hpp"
#include "base/process.hpp"
#include "base/run_records.hpp"
#include "base/text.hpp"
#include "command/console.hpp"
#include "compare/command/compare_flags.hpp"
#include "compare/command/feature.hpp"
#include "compare/fail_if.hpp"
#include "compare/results/records.hpp"
#include "compare/results/results.hpp"
#include "compare/saved.hpp"
#include "device/gpu/records.hpp"
#include "fullwarp/core/error.hpp"
#include "measure/environment.hpp"
#include "measure/records.hpp"

namespace fullwarp::compare {

using namespace command;

namespace {

void record_result(const ComparisonResult& outcome, const std::vector<std::string>& fail_if,
                   Recorder& recorder) {
  for (const records::Variant& variant : outcome.variants) {
    recorder.add(variant);
    if (variant.status != records::status::kError) continue;
    const std::string tail = variant.stderr_tail.value_or("");
    const std::string command = variant.command.value_or(variant.name);
    log(fmt::format("{}{} {}", quote(variant.name), command == variant.name ? "" : " (" + command + ")",
                    variant.reason.value_or("")));
    for (const std::string_view line : split(tail, '\n')) {
      if (!line.empty()) log(fmt::format("> {}", line));
    }
  }
  for (const records::Verdict& verdict : outcome.verdicts) recorder.add(verdict);
  for (const records::Finding& finding : outcome.findings) recorder.add(finding);
  for (const records::Finding& finding : check_fail_if(outcome.verdicts, fail_if)) {
    recorder.add(finding);
    log(finding.message.value_or(""));
  }
}

/// The figure that --fail-if would have failed on may be among those that are missing.
void fail_if_incomplete(const report::Catalog& catalog, const std::vector<Run>& runs, Recorder& recorder) {
  for (const Run& run : runs) {
    if (const std::optional<std::string> why = catalog.describe_if_incomplete(run))
      recorder.add(records::Finding{.id = "fail-if",
                                    .status = records::status::kFail,
                                    .message = fmt::format("{}: {}.", run.source, *why),
                                    .remedy = "Measure it again."});
  }
}

int compare_saved_runs(const CompareFlags& options, const Invocation& invocation) {
  if (options.operands.size() != 2) throw InvalidInput("--saved takes two files: OLD.jsonl NEW.jsonl");
  options.outputs.check(options.operands);
  const std::vector<Run> older = read_runs(invocation.catalog, options.operands.front());
  const std::vector<Run> newer = read_runs(invocation.catalog, options.operands.back());
  const ComparisonResult outcome = compare_saved(invocation.catalog, older, newer, options.plan.margin);
  // Nothing is measured here: the context is that of the newer run.
  auto environment = newer.front().records.front().as<records::Environment>();
  environment.command = invocation.command_line();
  return measure_and_show(invocation.catalog, options.outputs.destinations(), [&](Recorder& recorder) {
    recorder.add(environment);
    record_result(outcome, options.fail_if, recorder);
    if (options.fail_if.empty()) return;
    fail_if_incomplete(invocation.catalog, older, recorder);
    fail_if_incomplete(invocation.catalog, newer, recorder);
  });
}

void record_machine(const Invocation& invocation, Recorder& recorder) {
  const std::vector<records::Gpu> gpus = measure::describe_visible_cards();
  records::Environment environment = measure::describe_host(invocation.command_line());
  if (!gpus.empty()) {
    environment.gpu = gpus.front().name;
    environment.capability = gpus.front().capability;
  }
  recorder.add(environment);
  for (const records::Gpu& gpu : gpus) recorder.add(gpu);
}

int compare_commands(const CompareFlags& options, const Invocation& invocation) {
  const auto is_results_file = [](const std::string& command) {
    std::error_code unreadable;
    return command.ends_with(".jsonl") && std::filesystem::is_regular_file(command, unreadable) &&
           !find_program(command);
  };
  if (std::ranges::all_of(options.operands, is_results_file))
    throw InvalidInput("these are results, not commands. To compare them, add --saved");
  const CommandComparison comparison(options.variants(), options.metric, options.plan, options.timeout);
  options.outputs.check(files_named_in(options.operands));
  return measure_and_show(invocation.catalog, options.outputs.destinations(), [&](Recorder& recorder) {
    record_machine(invocation, recorder);
    const auto keep_sample = [&](const records::Sample& sample) { recorder.stream(sample); };
    record_result(comparison.run(keep_sample, show_progress), options.fail_if, recorder);
    stop_if_interrupted();
  });
}

Action declare_compare(Flags flags) {
  const auto options = std::make_shared<CompareFlags>();
  options->declare(flags);
  return [options](const Invocation& invocation) {
    return options->saved ? compare_saved_runs(*options, invocation) : compare_commands(*options, invocation);
  };
}

}  // namespace

Feature feature() {
  return {.commands = {{"compare", "Tell whether one command is really faster than another",
                        "fullwarp compare --param split=layer,tensor 'llama-bench -m model.gguf -fa 1 -sm "
                        "{split} -o json'",
                        declare_compare}},
          .results = results_provider()};
}

}  // namespace fullwarp::compare
