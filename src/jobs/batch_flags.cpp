#include "jobs/batch_flags.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/completeness.hpp"
#include "base/error_context.hpp"
#include "base/failure.hpp"
#include "base/files.hpp"
#include "base/output_path.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "command/console.hpp"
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

void show_batch(const LiveView& view) {
  std::size_t name_width = 0;
  std::size_t place_width = 0;
  for (const LiveView::Row& row : view.running) {
    name_width = std::max(name_width, display_width(row.name));
    place_width = std::max(place_width, row.place.size());
  }
  std::vector<std::string> lines{fmt::format("{} of {} ended, {} running, {:.0f} s", view.ended, view.total,
                                             view.running.size(), view.elapsed_s)};
  for (const LiveView::Row& row : view.running) {
    lines.push_back(fmt::format("  {:{}}  {:{}}  {:6.0f} s{:12}{:>10}  {}", row.name, name_width, row.place,
                                place_width, row.elapsed_s,
                                row.expected_s ? fmt::format(" of ~{:.0f} s", *row.expected_s) : "",
                                row.memory_bytes ? format_bytes(*row.memory_bytes) : "", row.state));
  }
  show_progress_lines(lines);
}

}  // namespace

Destinations BatchFlags::destinations(const report::Catalog& catalog,
                                      std::optional<std::int64_t> jobs) const {
  Destinations chosen = outputs.destinations();
  chosen.jobs = jobs;
  chosen.is_worth_keeping = [&catalog, paths = chosen.jsonl](const Run& run, bool passed) {
    if (std::ranges::count(run.all<records::Job>(), records::Flag(true), &records::Job::resumed) == 0)
      return passed;
    // Resuming a finished batch must not replace its results by ones without start and end times.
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

int run_and_show(const Invocation& invocation, const Destinations& destinations, const Topology& topology,
                 const std::function<bool(Recorder&)>& work) {
  return judge_and_show(invocation.catalog, destinations, [&](Recorder& recorder) {
    records::Environment environment = measure::describe_host(invocation.command_line());
    std::vector<std::string> names;
    for (const DeviceInfo& device : topology.devices) {
      if (device.is_gpu() == topology.has_gpu()) names.push_back(device.name);
    }
    environment.device = join(names, ", ");
    recorder.add(environment);
    for (const records::Gpu& gpu : measure::describe_visible_cards()) recorder.add(gpu);
    return work(recorder);
  });
}

Listeners batch_listeners(bool jobs_print) {
  if (shows_live_progress() && !jobs_print) return {[](std::string_view) {}, log, show_batch};
  return {[=](std::string_view event) { jobs_print ? log(event) : show_progress(event); }, log,
          [](const LiveView&) {}};
}

}  // namespace fullwarp::jobs
