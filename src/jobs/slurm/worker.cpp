#include "jobs/slurm/worker.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "base/interrupt.hpp"
#include "device/cpu/host.hpp"
#include "device/gpu/nvml.hpp"
#include "device/gpu/records.hpp"
#include "fullwarp/core/error.hpp"
#include "jobs/machine/slurm_grant.hpp"
#include "jobs/queue/job_files.hpp"
#include "jobs/slurm/spool_job_source.hpp"
#include "measure/environment.hpp"

namespace fullwarp::jobs {
namespace {

/// On a node whose GPUs do not work, jobs would fail at once, and so it would take most of the batch. A node
/// without any driver does not count: its jobs run without a GPU, with a warning.
std::optional<std::string> why_its_gpus_fail() {
  const Topology topology = discover_topology({});
  const bool was_given_some = !slurm_grant().value_or(SlurmGrant()).gpus.empty();
  return was_given_some && !topology.has_gpu() && gpu::nvml::is_installed()
             ? std::optional(topology.why_no_gpu)
             : std::nullopt;
}

void run_claimed_jobs(const WorkerOptions& options, const std::string& fullwarp, const Listeners& listeners,
                      Spool& spool) {
  const Batch batch = parse_batch({options.source, read_file(options.jobs_copy, kGiB)});
  BatchExecutor executor(options.settings, listeners);
  Recorder recorder;
  for (const records::Gpu& gpu : measure::describe_visible_cards()) recorder.add(gpu);
  const std::unique_ptr<ResourceModel> prepared = executor.prepare(batch);
  SpoolJobSource source(spool, prepared->queue(), options.expected_allocations, recorder);
  executor.run(*prepared,
               {.launch = {.fullwarp = fullwarp, .logs = options.logs, .jobs_end_with_runner = true},
                .source = &source},
               recorder);
  source.release_unfinished();
}

}  // namespace

bool WorkerOptions::wants_gpus() const {
  return settings.devices.empty() || !std::ranges::all_of(settings.devices, names_host);
}

std::vector<std::string> WorkerOptions::words() const {
  const auto text_of = [](const auto& value, auto spell) { return value ? std::string(spell(*value)) : ""; };
  const auto name = [](const auto& value) { return name_of(value); };
  const auto number = [](auto value) { return fmt::format("{}", value); };
  std::vector<std::string> all{spool,
                               jobs_copy,
                               logs,
                               source,
                               std::to_string(expected_allocations),
                               text_of(settings.policy, name),
                               text_of(settings.partitions, name),
                               text_of(settings.slots, number),
                               text_of(settings.timeout, [&](Seconds time) { return number(time.count()); }),
                               text_of(settings.memory_bytes, number)};
  all.insert(all.end(), settings.devices.begin(), settings.devices.end());
  return all;
}

WorkerOptions WorkerOptions::from(const std::vector<std::string>& words) {
  std::size_t read = 0;
  const auto next = [&] { return words.at(read++); };
  const auto read_into = [&](auto& value, auto parse) {
    if (const std::string word = next(); !word.empty()) value = parse(word);
  };
  WorkerOptions options{next(), next(), next(), next(), std::stoi(next())};
  read_into(options.settings.policy, parse_policy);
  read_into(options.settings.partitions, parse_partitions);
  read_into(options.settings.slots, [](const std::string& word) { return std::stoi(word); });
  read_into(options.settings.timeout, [](const std::string& word) { return Seconds(std::stod(word)); });
  read_into(options.settings.memory_bytes, [](const std::string& word) { return std::stoull(word); });
  while (read < words.size()) options.settings.devices.push_back(next());
  return options;
}

void run_worker(const WorkerOptions& options, const std::string& fullwarp, const Listeners& listeners) {
  const char* id = std::getenv("SLURM_JOB_ID");
  std::error_code unreadable;
  if (id == nullptr || !std::filesystem::exists(options.jobs_copy, unreadable))
    throw Error(fmt::format("this node cannot see {}. Set XDG_STATE_HOME to a folder that all nodes share",
                            quote(options.spool.native())));
  // Someone has requeued this Slurm job. The submitter replaces it once it has exited.
  if (Spool::has_author(options.spool, id)) return;
  catch_interrupts();
  Spool spool(options.spool, id);
  spool.append(AllocationEvent{id, AllocationEvent::kArrived, cpu::host_name()});
  spool.flush();
  AllocationEvent departure{id, AllocationEvent::kLeft};
  try {
    const std::optional<std::string> defect = options.wants_gpus() ? why_its_gpus_fail() : std::nullopt;
    departure.has_unusable_gpu = defect.has_value();
    if (defect) throw Error("its GPU cannot be used: " + *defect);
    run_claimed_jobs(options, fullwarp, listeners, spool);
  } catch (const Error& error) {
    departure.error = error.what();
    departure.refused = dynamic_cast<const InvalidInput*>(&error) != nullptr;
  }
  spool.append(departure);
  spool.flush();
  if (departure.error) throw Error(*departure.error);
}

}  // namespace fullwarp::jobs
