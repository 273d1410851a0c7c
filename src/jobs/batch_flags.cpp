#include "jobs/batch_flags.hpp"

#include <algorithm>
#include <set>

#include "base/completeness.hpp"
#include "base/error_context.hpp"
#include "base/failure.hpp"
#include "base/files.hpp"
#include "base/output_path.hpp"
#include "base/text.hpp"
#include "device/gpu/records.hpp"
#include "jobs/results/records.hpp"
#include "measure/environment.hpp"
#include "measure/records.hpp"

namespace fullwarp::jobs {

using namespace command;

namespace {

std::set<std::pair<std::string, records::Number>> job_times(const Run& run) {
  std::set<std::pair<std::string, records::Number>> times;
  for (const records::Job& job : run.all<records::Job>()) times.emplace(job.placement.name, job.wall_s);
  return times;
}

/// Whether the file has all these jobs already, from a run that got to its end.
bool has_the_same_jobs(const report::Catalog& catalog, const std::string& path, const Run& run) {
  Run earlier;
  return holds_data(path) && !attempt([&] { earlier = report::read_results(catalog, path).runs.back(); }) &&
         !why_incomplete(earlier) && job_times(earlier) == job_times(run);
}

}  // namespace

Destinations BatchFlags::destinations(const report::Catalog& catalog, const BatchOutline& outline) const {
  Destinations chosen = outputs.destinations();
  chosen.jobs = outline.jobs;
  chosen.is_dry_run = outline.is_dry_run;
  chosen.is_worth_keeping = [&catalog, paths = chosen.jsonl](const Run& run, bool passed) {
    if (std::ranges::count(run.all<records::Job>(), records::Flag(true), &records::Job::resumed) == 0)
      return passed;
    // Resuming a finished batch would trade its times for a bare list of its jobs.
    return std::ranges::none_of(
        paths, [&](const std::string& path) { return has_the_same_jobs(catalog, path, run); });
  };
  return chosen;
}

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

int run_and_show(const BatchFlags& flags, const Invocation& invocation, const Topology& topology,
                 const BatchOutline& outline, const std::function<bool(Recorder&)>& work) {
  return judge_and_show(
      invocation.catalog, flags.destinations(invocation.catalog, outline), [&](Recorder& recorder) {
        records::Environment environment = measure::describe_host(invocation.command_line());
        std::vector<std::string> names;
        for (const Device& device : topology.devices) {
          if (device.is_gpu() == topology.has_gpu()) names.push_back(device.name);
        }
        environment.device = join(names, ", ");
        recorder.add(environment);
        for (const records::Gpu& gpu : measure::describe_visible_cards()) recorder.add(gpu);
        return work(recorder);
      });
}

}  // namespace fullwarp::jobs
