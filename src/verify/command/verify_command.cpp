#include <fmt/core.h>

#include <array>
#include <memory>

#include "base/error_context.hpp"
#include "base/names.hpp"
#include "command/console.hpp"
#include "command/output_folder.hpp"
#include "command/outputs.hpp"
#include "command/slurm_flags.hpp"
#include "measure/environment.hpp"
#include "verify/command/feature.hpp"
#include "verify/gather/stored.hpp"
#include "verify/probes/worker.hpp"
#include "verify/results/results.hpp"
#include "verify/slurm/fleet.hpp"
#include "verify/verify.hpp"

namespace fullwarp::verify {

using namespace command;

namespace {

struct VerifyFlags {
  std::optional<std::string> from, playbook;
  std::vector<std::string> rules;
  Variables inputs;
  Level level = Level::quick;
  OutputFlags outputs;
  SlurmFlags slurm;
};

std::optional<Playbook> playbook_of(const VerifyFlags& options) {
  if (!options.playbook && !options.inputs.empty()) throw InvalidInput("--set needs --playbook");
  if (!options.playbook) return std::nullopt;
  Playbook playbook = Playbook::load(*options.playbook);
  for (const auto& input : options.inputs)
    with_context("--set", [&] { playbook.set(input.first, input.second); });
  return playbook;
}

int verify_fleet(const VerifyFlags& options, const Invocation& invocation) {
  require_shared_files(given({options.playbook}));
  require_shared_files(options.rules);
  std::vector<std::string> words{invocation.executable};
  words.insert(words.end(), {"verify", "--level", options.level == Level::full ? "full" : "quick"});
  for (const std::string& path : options.rules) words.push_back("--rules=" + path);
  if (options.playbook) words.push_back("--playbook=" + *options.playbook);
  for (const auto& [name, value] : options.inputs) words.push_back(fmt::format("--set={}={}", name, value));
  const Fleet fleet{slurm::SbatchOptions(invocation.after_dashes())};
  return measure_and_show(invocation.catalog, options.outputs.destinations(), [&](Recorder& recorder) {
    recorder.add(describe_submitter(invocation.command_line()));
    fleet.inspect(words, OutputFolder(kLogsParent).path(), recorder, show_progress);
  });
}

int run_verify(const VerifyFlags& options, const Invocation& invocation) {
  const Rules rules = Rules::load(options.rules);
  const std::optional<Playbook> playbook = playbook_of(options);
  const Playbook* claims = playbook ? &*playbook : nullptr;
  std::vector<std::string> files = given({options.from, options.playbook});
  files.insert(files.end(), options.rules.begin(), options.rules.end());
  for (const auto& [name, value] : options.inputs) files.push_back(value);
  options.outputs.check(files);

  if (options.slurm.is_given) return verify_fleet(options, invocation);
  if (options.from) {
    Machine machine = read_machine(*options.from, rules);
    machine.environment.command = invocation.command_line();
    return measure_and_show(invocation.catalog, options.outputs.destinations(), [&](Recorder& recorder) {
      recorder.add(machine.environment);
      record_parts(machine, recorder);
      verify_stored(machine, rules, claims, recorder);
    });
  }
  records::Text no_gpu_reason;
  const int status =
      measure_and_show(invocation.catalog, options.outputs.destinations(), [&](Recorder& recorder) {
        LocalMachine local = inspect(measure::describe_host(invocation.command_line()),
                                     {invocation.executable}, show_progress);
        no_gpu_reason = local.machine.environment.no_gpu_reason;
        recorder.add(local.machine.environment);
        record_parts(local.machine, recorder);
        verify_here(local, options.level, rules, claims, recorder, show_progress);
      });
  if (!no_gpu_reason || status > kFailed) return status;
  throw Unsupported("there is no GPU: " + *no_gpu_reason +
                    ". Only the host was checked; --from judges another machine");
}

Action declare_verify(Flags flags) {
  const auto options = std::make_shared<VerifyFlags>();
  flags.option("--level", "quick|full", "Full adds a memory test and 30 s of load (default: quick)",
               [options](const std::string& text) {
                 constexpr auto kLevels =
                     std::to_array<Named<Level>>({{"quick", Level::quick}, {"full", Level::full}});
                 options->level = value_in(kLevels, "level", text);
               });
  flags.path("--from", "FILE", "Judge another machine, from its results.jsonl or its `nvidia-smi -q -x`",
             options->from);
  flags.excludes("--from", {"--level"});
  flags.repeated("--rules", "FILE", "Add rules of your own",
                 [options](const std::string& path) { options->rules.push_back(path); });
  flags.path("--playbook", "general|v100|FILE", "Test advice. A file is TOML, and its commands are run",
             options->playbook);
  flags.repeated("--set", "KEY=VALUE", "Give the playbook an input", [options](const std::string& text) {
    options->inputs.push_back(compare::parse_variable(text));
  });
  options->outputs.declare(flags);
  options->slurm.declare(flags, "Verify every node of a partition or a list", "", {"--from"});
  return [options](const Invocation& invocation) { return run_verify(*options, invocation); };
}

Action declare_probe_worker(Flags flags) {
  const auto requests = std::make_shared<std::vector<std::string>>();
  flags.operands("REQUESTS", "", *requests);
  return [requests](const Invocation&) {
    Recorder answers({"-"});
    serve_probes(*requests, answers);
    return kDone;
  };
}

}  // namespace

Feature feature() {
  return {.commands = {{"verify", "Find what is silently wrong with a GPU machine, and test advice on it",
                        "fullwarp verify --playbook v100 --set model=model.gguf --markdown v100.md",
                        declare_verify},
                       {kWorkerCommand, "", "", declare_probe_worker}},
          .results = results_provider()};
}

}  // namespace fullwarp::verify
