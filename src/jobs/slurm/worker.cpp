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
#include "jobs/slurm/claims.hpp"
#include "measure/environment.hpp"

namespace fullwarp::jobs {
namespace {

/// Jobs would fail at once there, and so the node would take most of the batch. A cluster that has no driver
/// at all only pretends to have GPUs.
std::optional<std::string> why_its_gpus_fail() {
  const Topology topology = discover_topology({});
  const bool was_given_some = !slurm_grant().value_or(SlurmGrant()).gpus.empty();
  return was_given_some && !topology.has_gpu() && gpu::nvml::is_installed()
             ? std::optional(topology.why_no_gpu)
             : std::nullopt;
}

void run_claimed_jobs(const WorkOrder& order, const std::string& fullwarp, const Listeners& listeners,
                      Spool& spool) {
  const Batch batch = parse_batch({order.source, read_file(order.jobs_copy, kGiB)});
  Session session(order.settings, listeners);
  Recorder recorder;
  for (const records::Gpu& gpu : measure::describe_visible_cards()) recorder.add(gpu);
  Claims claims(spool, batch.jobs, session.check(batch).urgency(), order.company, recorder);
  session.run_part(
      batch,
      {.launch = {.fullwarp = fullwarp, .logs = order.logs, .jobs_end_with_runner = true}, .source = &claims},
      recorder);
  claims.hand_in();
}

}  // namespace

bool WorkOrder::wants_gpus() const {
  return settings.devices.empty() || !std::ranges::all_of(settings.devices, names_host);
}

std::vector<std::string> WorkOrder::words() const {
  const auto text_of = [](const auto& value, auto spell) { return value ? std::string(spell(*value)) : ""; };
  const auto name = [](const auto& value) { return name_of(value); };
  const auto number = [](auto value) { return fmt::format("{}", value); };
  std::vector<std::string> all{spool,
                               jobs_copy,
                               logs,
                               source,
                               std::to_string(company),
                               text_of(settings.policy, name),
                               text_of(settings.partitions, name),
                               text_of(settings.slots, number),
                               text_of(settings.timeout, [&](Seconds time) { return number(time.count()); }),
                               text_of(settings.memory_bytes, number)};
  all.insert(all.end(), settings.devices.begin(), settings.devices.end());
  return all;
}

WorkOrder WorkOrder::from(const std::vector<std::string>& words) {
  std::size_t read = 0;
  const auto next = [&] { return words.at(read++); };
  const auto read_into = [&](auto& value, auto parse) {
    if (const std::string word = next(); !word.empty()) value = parse(word);
  };
  WorkOrder order{next(), next(), next(), next(), std::stoi(next())};
  read_into(order.settings.policy, parse_policy);
  read_into(order.settings.partitions, parse_partitions);
  read_into(order.settings.slots, [](const std::string& word) { return std::stoi(word); });
  read_into(order.settings.timeout, [](const std::string& word) { return Seconds(std::stod(word)); });
  read_into(order.settings.memory_bytes, [](const std::string& word) { return std::stoull(word); });
  while (read < words.size()) order.settings.devices.push_back(next());
  return order;
}

void work(const WorkOrder& order, const std::string& fullwarp, const Listeners& listeners) {
  const char* id = std::getenv("SLURM_JOB_ID");
  std::error_code unreadable;
  if (id == nullptr || !std::filesystem::exists(order.jobs_copy, unreadable))
    throw Error(fmt::format("this node cannot see {}. Set XDG_STATE_HOME to a folder that all nodes share",
                            quote(order.spool.native())));
  // It was requeued by hand. The submitter replaces it once it has gone.
  if (Spool::has_author(order.spool, id)) return;
  catch_interrupts();
  Spool spool(order.spool, id);
  spool.append(Presence{id, Presence::kArrived, cpu::host_name()});
  spool.flush();
  Presence farewell{id, Presence::kLeft};
  try {
    const std::optional<std::string> defect = order.wants_gpus() ? why_its_gpus_fail() : std::nullopt;
    farewell.is_unfit = defect.has_value();
    if (defect) throw Error("its GPU cannot be used: " + *defect);
    run_claimed_jobs(order, fullwarp, listeners, spool);
  } catch (const Error& error) {
    farewell.error = error.what();
    farewell.refused = dynamic_cast<const InvalidInput*>(&error) != nullptr;
  }
  spool.append(farewell);
  spool.flush();
  if (farewell.error) throw Error(*farewell.error);
}

}  // namespace fullwarp::jobs
