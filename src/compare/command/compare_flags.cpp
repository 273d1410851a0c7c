#include "compare/command/compare_flags.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::compare {

using namespace command;

namespace {

constexpr std::int64_t kMostRuns = 1'000'000;

/// A flag is given once for all commands, or once for each.
std::string one_for(std::size_t index, std::size_t commands, const char* flag,
                    const std::vector<std::string>& given) {
  if (given.size() > 1 && given.size() != commands) {
    throw InvalidInput(fmt::format("{} is given {} times, for {} command{}. Give it once, or once for each",
                                   flag, given.size(), commands, commands == 1 ? "" : "s"));
  }
  return given.empty() ? "" : given[given.size() == 1 ? 0 : index];
}

}  // namespace

void CompareFlags::declare(Flags& flags) {
  flags.operands("COMMANDS", "Shell commands; the first is the baseline", operands);
  const auto collect = [](std::vector<std::string>& into) {
    return [&into](const std::string& text) { into.push_back(text); };
  };
  flags.group("Variants");
  flags.repeated("--param", "NAME=A,B", "Sweep: fills {NAME} everywhere; several multiply",
                 [this](const std::string& text) { parameters.push_back(parse_parameter(text)); });
  flags.repeated("--env", "NAME=VALUE", "Set a variable for the commands",
                 [this](const std::string& text) { environment.push_back(parse_variable(text)); });
  flags.repeated("--name", "NAME", "Name the commands, in their order", collect(names));
  flags.repeated("--setup", "COMMAND", "Run before the first run; give it once, or once for each command",
                 collect(setups));
  flags.repeated("--prepare", "COMMAND", "Run, untimed, before each run", collect(prepares));
  flags.repeated("--cleanup", "COMMAND", "Run after the last run, also after a failure", collect(cleanups));

  flags.group("Metric (default: wall time)");
  flags.option("--metric", "REGEX", "The number in the first group, from the last match in the output",
               [this](const std::string& text) { metric.regex = text; });
  flags.option("--json", "POINTER", "The number at a JSON pointer, such as /results/0/speed",
               [this](const std::string& text) { metric.json_pointer = text; });
  flags.toggle("--llama-bench", "Each test of llama-bench -o json (the default for commands that call it)",
               metric.llama_bench);
  flags.toggle("--higher-is-better", "For a rate", plan.higher_is_better);
  flags.excludes("--metric", {"--json", "--llama-bench"});
  flags.excludes("--json", {"--llama-bench"});

  flags.group("Runs");
  flags.count("--runs", "Measured runs a side (default: until the verdict is firm)", 1, kMostRuns, plan.runs);
  flags.count("--warmup", "Warm-up runs a side (default: until the figure settles)", 0, kMostRuns,
              plan.warmup);
  flags.time_limit("--max-time", "Start no new block after this (default: 60s, or 12 blocks if longer)",
                   plan.max_time);
  flags.time_limit("--timeout", "End a command that runs longer, and fail it (default: no limit)", timeout);

  flags.group("Verdict");
  flags.option("--margin", "PERCENT", "A smaller difference counts as the same (default: 2%)",
               [this](const std::string& text) { plan.margin = parse_percent(text); });
  flags.repeated("--fail-if", "better|worse|same|inconclusive",
                 "Exit 1 on any of these verdicts, with commas between them",
                 [this](const std::string& text) {
                   for (const std::string_view result : split(text, ','))
                     fail_if.push_back(name_of(measure::parse_result(result)));
                 });
  flags.toggle("--saved", "Compare two results files, OLD.jsonl NEW.jsonl, in place of commands", saved);
  flags.excludes("--saved",
                 {"--param", "--env", "--name", "--setup", "--prepare", "--cleanup", "--metric", "--json",
                  "--llama-bench", "--higher-is-better", "--runs", "--warmup", "--max-time", "--timeout"});
  outputs.declare(flags);
}

std::vector<Variant> CompareFlags::variants() const {
  const std::size_t count = operands.size();
  if (names.size() > count)
    throw InvalidInput(fmt::format("--name is given {} times, for fewer commands", names.size()));
  std::vector<Variant> templates;
  templates.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    templates.push_back({.name = i < names.size() ? names[i] : "",
                         .command = operands[i],
                         .environment = environment,
                         .setup = one_for(i, count, "--setup", setups),
                         .prepare = one_for(i, count, "--prepare", prepares),
                         .cleanup = one_for(i, count, "--cleanup", cleanups)});
  }
  return expand(templates, parameters);
}

}  // namespace fullwarp::compare
