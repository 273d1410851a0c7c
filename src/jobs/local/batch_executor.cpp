#include "jobs/local/batch_executor.hpp"

#include <algorithm>

#include "base/interrupt.hpp"
#include "base/output_path.hpp"
#include "jobs/local/placement.hpp"

namespace fullwarp::jobs {
namespace {

/// Each job by itself on a whole device, as solo times and profiles need.
Batch one_at_a_time(Batch batch) {
  batch.policy = Policy::serial;
  batch.partitions.reset();
  for (Job& job : batch.jobs) {
    job.partition.reset();
    job.limits = {};
  }
  return batch;
}

RunOptions labelled(RunOptions options, const std::string& label) {
  options.label = label;
  if (!options.launch.logs.empty())
    options.launch.logs /= std::filesystem::path(label).relative_path().lexically_normal().filename();
  return options;
}

std::optional<std::string> why_mps_is_left_out(const Topology& topology) {
  if (std::ranges::any_of(topology.devices, &Device::is_before_volta)) return kOneAddressSpace;
  if (topology.has_gpu() && !find_program(kMpsProgram)) return std::string(kMpsProgram) + " is not on PATH";
  return std::nullopt;
}

bool has_solo_times(const ResourceModel& resources) {
  return std::ranges::all_of(resources.queue().queued(), [&](JobId job) {
    return std::ranges::any_of(resources.places_of(job), [&](std::size_t place) {
      return resources.solo_s(job, resources.device_at(place)).has_value();
    });
  });
}

}  // namespace

BatchExecutor::BatchExecutor(BatchSettings settings, Listeners listeners, bool keeps_profiles)
    : settings_(std::move(settings)),
      listeners_(std::move(listeners)),
      topology_(discover_topology(settings_.devices)),
      cache_(keeps_profiles ? ProfileCache(listeners_.on_note)
                            : ProfileCache(ProfileCache::kInMemory, listeners_.on_note)) {}

Batch BatchExecutor::with_settings(Batch batch) const {
  if (settings_.policy) batch.policy = settings_.policy;
  if (settings_.partitions) batch.partitions = settings_.partitions;
  for (Job& job : batch.jobs) {
    if (!job.timeout) job.timeout = settings_.timeout;
    if (!job.memory_bytes && topology_.has_gpu() && !keeps_to_host(job))
      job.memory_bytes = settings_.memory_bytes;
  }
  return batch;
}

std::unique_ptr<ResourceModel> BatchExecutor::prepare(const Batch& batch) {
  return std::make_unique<ResourceModel>(with_settings(batch), topology_, cache_, settings_.slots);
}

bool BatchExecutor::execute(ResourceModel& resources, const RunOptions& options, Reporter& reporter) {
  Runner runner(resources, cache_, reporter, options);
  const records::Batch summary = options.is_dry ? runner.dry_run() : runner.run();
  // Only `profile` traces every job, and it has no record of a batch.
  if (options.launch.tracing == Tracing::where_unknown) reporter.recorder().add(summary);
  return summary.failed.value_or(0) + summary.cancelled.value_or(0) == 0;
}

bool BatchExecutor::run(ResourceModel& prepared, const RunOptions& options, Recorder& recorder) {
  Reporter reporter(recorder, listeners_);
  const bool passed = execute(prepared, options, reporter);
  if (options.source == nullptr) stop_if_interrupted();
  return passed;
}

bool BatchExecutor::run_once(const Batch& batch, std::optional<int> slots, const RunOptions& options,
                             Reporter& reporter) {
  ResourceModel resources(batch, topology_, cache_, slots);
  if (options.label && !options.is_dry) listeners_.on_note("running the batch as " + *options.label);
  return execute(resources, options, reporter);
}

bool BatchExecutor::profile(Batch batch, LaunchOptions options,
                            const std::optional<std::string>& timeline_path, Recorder& recorder) {
  Reporter reporter(recorder, listeners_);
  std::optional<TimelineFile> timeline;
  if (timeline_path) timeline.emplace(*timeline_path);
  options.tracing = timeline ? Tracing::timeline : Tracing::totals;
  const bool passed =
      run_once(one_at_a_time(with_settings(std::move(batch))), 1,
               {.launch = std::move(options), .timeline = timeline ? &*timeline : nullptr}, reporter);
  if (timeline && (recorder.replaces_earlier() || !holds_data(timeline_path.value_or(""))))
    timeline->commit();
  stop_if_interrupted();
  return passed;
}

bool BatchExecutor::compare_policies(const Batch& batch, const RunOptions& options, Recorder& recorder) {
  Reporter reporter(recorder, listeners_);
  bool passed = true;
  const std::optional<std::string> why_no_mps = why_mps_is_left_out(topology_);
  const bool can_steer = topology_.has_gpu() && !why_no_mps && !with_settings(batch).partitions;
  for (const Policy policy :
       {Policy::serial, Policy::timeslice, Policy::mps, Policy::kernel, Policy::automatic}) {
    if (policy == Policy::kernel && !can_steer) continue;
    if (policy == Policy::mps && why_no_mps) {
      reporter.note({.id = "mps",
                     .status = records::status::kSkip,
                     .message = "plain MPS is left out: " + *why_no_mps});
      continue;
    }
    Batch variant = policy == Policy::serial ? one_at_a_time(with_settings(batch)) : with_settings(batch);
    variant.policy = policy;
    passed = run_once(variant, settings_.slots, labelled(options, name_of(policy)), reporter) && passed;
    stop_if_interrupted();
  }
  return passed;
}

bool BatchExecutor::compare_plans(const std::vector<NamedBatch>& plans, const RunOptions& options,
                                  Recorder& recorder) {
  Reporter reporter(recorder, listeners_);
  bool passed = true;
  const Batch solo = one_at_a_time(with_settings(plans.front().batch));
  if (!options.is_dry && !has_solo_times(ResourceModel(solo, topology_, cache_, 1)))
    passed = run_once(solo, 1, labelled(options, "serial"), reporter);
  for (const auto& [name, batch] : plans) {
    stop_if_interrupted();
    Batch plan = with_settings(batch);
    plan.policy = plan.policy.value_or(
        std::ranges::any_of(topology_.devices, &Device::is_before_volta) ? Policy::timeslice : Policy::mps);
    passed = run_once(plan, settings_.slots, labelled(options, name), reporter) && passed;
  }
  stop_if_interrupted();
  return passed;
}

}  // namespace fullwarp::jobs
