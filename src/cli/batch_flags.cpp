#include "cli/batch_flags.hpp"

#include "core/error_context.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "measure/environment.hpp"

namespace fullwarp::cli {

void BatchFlags::declare(Flags& flags) {
  flags.option("--devices", "LIST", "Use only these: 0,GPU-…,MIG-…, or cpu (default: every visible GPU)",
               [this](const std::string& text) {
                 for (const std::string_view name : split(text, ','))
                   settings.devices.emplace_back(trim(name));
               });
  flags.time_limit("--timeout", "End a job after this long, unless it has a timeout of its own",
                   settings.timeout);
  flags.path("--logs", "DIR", "Where each job's output goes (default: a new folder in fullwarp-logs/)", logs);
  outputs.declare(flags);
}

std::unique_ptr<OutputFolder> BatchFlags::log_folder() const {
  return with_context("the logs need a folder that is writable (--logs)", [&] {
    auto folder = std::make_unique<OutputFolder>(kLogsParent, logs);
    std::filesystem::path nearest = std::filesystem::absolute(folder->path());
    std::error_code unreadable;
    while (!std::filesystem::exists(nearest, unreadable) && nearest.has_relative_path())
      nearest = nearest.parent_path();
    require_writable(nearest / "log");
    return folder;
  });
}

int run_and_show(const BatchFlags& flags, const Invocation& invocation, const share::Topology& topology,
                 const BatchOutline& outline, const std::function<bool(Recorder&)>& work) {
  Destinations destinations = flags.outputs.destinations();
  destinations.jobs = outline.jobs;
  destinations.is_dry_run = outline.is_dry_run;
  return judge_and_show(destinations, [&](Recorder& recorder) {
    records::Environment environment = measure::describe_host(invocation.command_line());
    std::vector<std::string> names;
    for (const share::Device& device : topology.devices) {
      if (device.is_gpu() == topology.has_gpu()) names.push_back(device.name);
    }
    environment.device = join(names, ", ");
    recorder.add(environment);
    for (const records::Gpu& gpu : measure::describe_visible_cards()) recorder.add(gpu);
    return work(recorder);
  });
}

}  // namespace fullwarp::cli
