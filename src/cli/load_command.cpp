#include <algorithm>
#include <memory>

#include "cli/command.hpp"
#include "cli/console.hpp"
#include "cli/output_folder.hpp"
#include "cli/outputs.hpp"
#include "cli/slurm_flags.hpp"
#include "cluster/load/slurm_load.hpp"
#include "core/text.hpp"
#include "fullwarp/core/error.hpp"
#include "load/demo_server.hpp"
#include "load/load.hpp"
#include "load/plan/scenario.hpp"
#include "load/plan/secrets.hpp"
#include "measure/environment.hpp"

namespace fullwarp::cli {
namespace {

struct LoadFlags {
  std::optional<std::string> url, scenario;
  std::vector<load::Setting> settings;
  bool demo = false, find_max = false;
  OutputFlags outputs;
  SlurmFlags slurm;
};

/// Each only where the user has said nothing to the contrary.
void add_demo_defaults(std::vector<load::Setting>& settings) {
  const auto has_any = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::any_of(settings, [&](const load::Setting& setting) {
      return std::ranges::count(names, setting.option->name) > 0;
    });
  };
  if (!has_any({"rate", "concurrency", "schedule", "trace"}))
    settings.push_back(load::flag_setting("rate", "200"));
  if (!has_any({"duration", "requests", "schedule", "trace"}))
    settings.push_back(load::flag_setting("duration", "2s"));
  const load::Api api = load::make_spec(settings).api;
  if (api != load::Api::tfserving && api != load::Api::kserve) return;
  if (!has_any({"model"})) settings.push_back(load::flag_setting("model", "demo"));
  if (!has_any({"input", "body", "input-size", "input-shape"}))
    settings.push_back(load::flag_setting("input-size", "32"));
}

std::vector<std::string> inputs_of(const LoadFlags& options, const std::vector<load::Spec>& specs) {
  std::vector<std::optional<std::string>> paths{options.scenario};
  for (const load::Spec& spec : specs)
    paths.insert(paths.end(), {spec.body, spec.input, spec.tls.ca_file, spec.schedule.rates_file,
                               spec.schedule.trace_file});
  return given(paths);
}

std::string safe_command_line(const Invocation& invocation) {
  return "fullwarp " + shell_line(load::without_secrets(invocation.arguments));
}

int load_from_slurm(const LoadFlags& options, const cluster::LoadOrder& order, const Invocation& invocation) {
  if (!options.slurm.nodes) throw InvalidInput("--slurm needs --nodes, the number of clients");
  require_shared_files(given({options.scenario}));
  const std::vector<std::string> inputs = inputs_of(options, order.specs({}));
  require_shared_files(inputs);
  options.outputs.check(inputs);
  cluster::SlurmLoad team(order, *options.slurm.nodes, cluster::SbatchOptions(invocation.after_dashes()));
  return judge_and_show(options.outputs.destinations(), [&](Recorder& recorder) {
    recorder.add(describe_submitter(safe_command_line(invocation)));
    return team.run(OutputFolder(kLogsParent).path(), invocation.executable, recorder, {show_progress, log});
  });
}

int run_load(const LoadFlags& options, const Invocation& invocation) {
  if (options.url && (options.demo || options.scenario))
    throw InvalidInput("a URL does not go with --demo or --scenario");
  std::vector<load::Setting> settings = options.settings;
  std::optional<load::DemoServer> demo;
  if (options.url) settings.push_back(load::flag_setting("url", *options.url));
  if (options.slurm.is_given) return load_from_slurm(options, {options.scenario, settings}, invocation);
  if (options.demo) {
    settings.push_back(load::flag_setting("url", demo.emplace().url()));
    add_demo_defaults(settings);
  }
  std::vector<load::Spec> specs = options.scenario ? load::read_scenario(*options.scenario, settings)
                                                   : std::vector{load::make_spec(settings, options.find_max)};
  options.outputs.check(inputs_of(options, specs));

  load::Session session(std::move(specs), options.find_max, {show_progress, log});
  return judge_and_show(options.outputs.destinations(), [&](Recorder& recorder) {
    recorder.add(measure::describe_host(safe_command_line(invocation)));
    for (const records::Gpu& gpu : measure::describe_visible_cards()) recorder.add(gpu);
    return session.run(recorder);
  });
}

Action declare_load(Flags flags) {
  const auto options = std::make_shared<LoadFlags>();
  flags.operand("URL", "http://, https://, grpc:// or grpcs://", options->url);
  flags.toggle("--demo", "Load a built-in server on loopback, in place of a URL", options->demo);
  flags.path("--scenario", "FILE", "Run the loads of a TOML file at once, in place of a URL",
             options->scenario);
  flags.toggle("--find-max", "Search for the highest rate that meets --slo", options->find_max);
  flags.excludes("--scenario", {"--demo", "--find-max"});
  options->outputs.declare(flags);
  for (const load::Option& option : load::options()) {
    if (option.group.empty()) continue;
    flags.group(std::string(option.group));
    const std::string name = "--" + std::string(option.name);
    const std::string value_name(option.value_name);
    const std::string help(option.help);
    const auto note = [options, &option](const std::string& value) {
      options->settings.push_back(load::flag_setting(option.name, value));
    };
    switch (option.form) {
      case load::Option::Form::toggle: flags.toggle(name, help, [note] { note("true"); }); break;
      case load::Option::Form::repeated: flags.repeated(name, value_name, help, note); break;
      case load::Option::Form::single:
      case load::Option::Form::path: flags.option(name, value_name, help, note);
    }
  }
  options->slurm.declare(flags, "Split the load over the nodes of a Slurm job",
                         "How many clients, one on each node", {"--demo", "--find-max"});
  return [options](const Invocation& invocation) { return run_load(*options, invocation); };
}

}  // namespace

const Command kLoadCommand{
    "load", "Send an inference server exactly the load that you ask for",
    "fullwarp load grpc://edge:8500 --api tfserving --model yolo --input cat.jpg --rate 50 --duration 10s",
    declare_load};

}  // namespace fullwarp::cli
