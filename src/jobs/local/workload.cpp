#include "jobs/local/workload.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

#include "base/text.hpp"
#include "device/cpu/host.hpp"
#include "fullwarp/core/error.hpp"
#include "jobs/local/placement.hpp"
#include "jobs/plan/simulation.hpp"
#include "jobs/queue/keys.hpp"

namespace fullwarp::jobs {
namespace {

// What even a shell and a small program take, for a job whose need is unknown.
constexpr std::size_t kLeastHostBytes = 16 * kMiB;

void require_directories(const std::vector<Job>& jobs) {
  std::set<std::string> found;
  for (const Job& job : jobs) {
    // An earlier job may make it.
    if (!job.dependencies.empty() || !found.insert(job.directory).second) continue;
    std::error_code unreadable;
    if (!std::filesystem::is_directory(job.directory, unreadable))
      job.refuse(fmt::format("runs in {}, which is not a folder", quote(job.directory)));
  }
}

}  // namespace

Workload::Workload(Batch batch, const Topology& topology, ProfileCache& cache, std::optional<int> slots)
    : batch_(std::move(batch)),
      topology_(&topology),
      cache_(&cache),
      slots_(slots),
      cores_(std::min(cpu::usable_cores(), topology.granted_cores.value_or(INT32_MAX))),
      host_bytes_(std::min(cpu::Host().available_memory().value_or(SIZE_MAX),
                           topology.granted_bytes.value_or(SIZE_MAX))),
      places_(make_places(topology, batch_.partitions)) {
  if (policy() == Policy::kernel && batch_.partitions)
    throw InvalidInput(
        "the policy kernel chooses multiprocessors for each launch, so it takes no fixed partitions");
  require_directories(jobs());
  for (Job& job : batch_.jobs) {
    if (job.limits.sm_percent == 100) job.limits.sm_percent.reset();
  }
  ProfileKeys keys;
  std::map<std::pair<std::string, bool>, Knowledge*> by_key;
  for (const Job& job : jobs()) {
    const bool is_on_host =
        !device_at(allowed_.emplace_back(allowed_places(job, topology, places_)).front()).is_gpu();
    const auto [entry, is_new] = by_key.try_emplace({keys.of(job), is_on_host});
    if (is_new) {
      Knowledge& knowledge =
          knowledge_.emplace_back(Knowledge{entry->first.first, is_on_host, cache.find(entry->first.first)});
      std::erase_if(knowledge.profiles,
                    [&](const Profile& profile) { return (profile.model == kHostDevice) != is_on_host; });
      refresh(knowledge);
      entry->second = &knowledge;
    }
    known_.push_back(entry->second);
    narrow_by_memory(known_.size() - 1);
  }
}

void Workload::refresh(Knowledge& knowledge) const {
  if (knowledge.profiles.empty()) return;
  std::map<const Profile*, std::shared_ptr<const Demand>> shared;
  knowledge.demands.clear();
  for (const Device& device : topology_->devices) {
    // One from another model serves until there is a better, scaled by its count of multiprocessors.
    const Profile& best = *std::ranges::max_element(knowledge.profiles, {}, [&](const Profile& profile) {
      return std::pair(profile.is_for(device.model, device.multiprocessors), profile.demand.multiprocessors);
    });
    std::shared_ptr<const Demand>& demand = shared[&best];
    if (!demand) demand = std::make_shared<Demand>(best.demand);
    knowledge.demands.push_back(demand);
  }
  std::int64_t most = 0;
  for (const auto& [profile, demand] : shared) most = std::max(most, profile->held_bytes);
  knowledge.held_bytes = most;
}

const Device& Workload::largest_device(std::size_t job) const {
  return device_at(
      std::ranges::max(allowed_[job], {}, [&](std::size_t place) { return device_at(place).memory_bytes; }));
}

void Workload::narrow_by_memory(std::size_t index) {
  const Job& job = jobs()[index];
  const std::size_t host_total = topology_->devices.back().memory_bytes;
  if (job.host_bytes > host_total) {
    job.refuse(fmt::format("asks for {} of the host's memory, but it has {}. Lower `host_memory`",
                           format_bytes(job.host_bytes.value_or(0)), format_bytes(host_total)));
  }
  const std::size_t needed = job.memory_bytes.value_or(known_[index]->held_bytes.value_or(0));
  std::vector<std::size_t>& allowed = allowed_[index];
  const Device& largest = largest_device(index);
  // Some programs take a share of whatever they find, so a run on this model outweighs one on a larger.
  std::erase_if(allowed, [&](std::size_t place) {
    const Device& device = device_at(place);
    return device.memory_bytes > 0 && needed > device.memory_bytes &&
           (job.memory_bytes || profile(index, device) == nullptr);
  });
  if (!allowed.empty()) return;
  job.refuse(fmt::format("{} {}, but {}, the largest device that it may use, has {}. {}{}",
                         job.memory_bytes ? "asks for" : "last took", format_bytes(needed), largest.name,
                         format_bytes(largest.memory_bytes),
                         job.memory_bytes ? "Lower `memory`" : "Give it `memory` if it can do with less",
                         largest.is_instance() ? ", or make a larger MIG instance" : ""));
}

const Profile* Workload::profile(std::size_t job, const Device& device) const {
  for (const Profile& profile : known_[job]->profiles) {
    if (profile.is_for(device.model, device.multiprocessors)) return &profile;
  }
  return nullptr;
}

std::optional<double> Workload::solo_s(std::size_t job, const Device& device) const {
  const Profile* found = profile(job, device);
  return found != nullptr && found->alone ? std::optional(found->wall_s()) : std::nullopt;
}

std::optional<std::size_t> Workload::memory_bytes(std::size_t job) const {
  if (known_[job]->is_on_host) return 0;
  // What it was seen to take outweighs a smaller promise, unless no device here has so much.
  const std::optional<std::size_t> seen = known_[job]->held_bytes;
  const std::optional<std::size_t> declared = jobs()[job].memory_bytes;
  return declared && seen > largest_device(job).memory_bytes ? declared : std::max(declared, seen);
}

Task Workload::task(std::size_t index) const {
  const Job& job = jobs()[index];
  const Knowledge& known = *known_[index];
  Task task{.demands = known.demands,
            .memory_bytes = memory_bytes(index),
            .host_bytes = kLeastHostBytes,
            .places = allowed_[index],
            .limits = job.limits};
  if (!known.profiles.empty()) {
    const Profile& any = known.profiles.front();
    task.host_bytes = std::max<std::size_t>(task.host_bytes, any.host_bytes.value_or(0));
    task.cores = std::min(cores_, any.cpu_s / any.wall_s());
  }
  // A job on the host has no other memory.
  task.host_bytes = job.host_bytes.value_or(known.is_on_host ? job.memory_bytes.value_or(task.host_bytes)
                                                             : task.host_bytes);
  task.cores = std::min(cores_, job.cores.value_or(task.cores));
  return task;
}

Problem Workload::problem(std::span<const std::size_t> listed, std::vector<DeviceState> devices) const {
  Problem problem{std::move(devices), places_, {}, policy(), slots_, cores_, host_bytes_};
  std::unordered_map<std::size_t, std::size_t> task_of;
  for (const std::size_t job : listed) task_of.emplace(job, task_of.size());
  problem.tasks.reserve(listed.size());
  for (const std::size_t job : listed) {
    Task& made = problem.tasks.emplace_back(task(job));
    for (const auto* links : {&jobs()[job].dependencies, &jobs()[job].waits_for}) {
      for (const std::size_t earlier : *links) {
        if (const auto found = task_of.find(earlier); found != task_of.end())
          made.after.push_back(found->second);
      }
    }
  }
  return problem;
}

std::vector<double> Workload::urgency() const {
  std::vector<std::size_t> all(jobs().size());
  std::iota(all.begin(), all.end(), 0);
  if (!is_planned(policy()) || slots() == 1) return std::vector<double>(all.size());
  std::vector<double> urgency = TaskGraph(problem(all, {})).chain_s;
  for (const std::size_t job : all) {
    if (jobs()[job].limits.latency) urgency[job] = kLatencyUrgency;
  }
  return urgency;
}

std::optional<std::string> Workload::learn(std::size_t job, const Profile& profile,
                                           std::vector<KernelTotal> kernels) {
  Knowledge& knowledge = *known_[job];
  const auto older = std::ranges::find_if(knowledge.profiles, [&](const Profile& other) {
    return other.is_for(profile.model, profile.demand.multiprocessors);
  });
  if (older != knowledge.profiles.end() && !profile.replaces(*older)) {
    return profile.held_bytes == 0 && older->held_bytes > 0
               ? "it left the GPU alone, which an earlier run did not"
               : "it ran beside other jobs, and an earlier run was disturbed less";
  }
  (older == knowledge.profiles.end() ? knowledge.profiles.emplace_back() : *older) = profile;
  refresh(knowledge);
  if (!cache_->put(knowledge.key, profile, std::move(kernels))) return "the profile cache cannot be used";
  return std::nullopt;
}

void Workload::expect_memory(std::size_t job, std::size_t bytes) {
  known_[job]->held_bytes = std::max(known_[job]->held_bytes.value_or(0), bytes);
}

}  // namespace fullwarp::jobs
