#pragma once

#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "jobs/machine/topology.hpp"
#include "jobs/plan/problem.hpp"
#include "jobs/profile/profile_cache.hpp"
#include "jobs/queue/job_queue.hpp"

namespace fullwarp::jobs {

/// A queue on one machine: what the machine has, and what each job needs of it. The planner's input comes
/// from here.
class ResourceModel {
 public:
  /// Both throw `InvalidInput` for a job that could never run here, and then queue none.
  ResourceModel(Batch batch, const Topology& topology, ProfileCache& cache, std::optional<int> slots);
  std::vector<JobId> add(std::vector<Job> batch);
  ResourceModel(const ResourceModel&) = delete;
  ResourceModel& operator=(const ResourceModel&) = delete;

  [[nodiscard]] JobQueue& queue() { return queue_; }
  [[nodiscard]] const JobQueue& queue() const { return queue_; }
  [[nodiscard]] const Job& job(JobId id) const { return queue_[id].job; }
  [[nodiscard]] Policy policy() const { return policy_; }
  [[nodiscard]] const std::optional<Partitions>& partitions() const { return partitions_; }
  [[nodiscard]] const Topology& topology() const { return *topology_; }
  [[nodiscard]] const std::vector<DeviceOrPartition>& places() const { return places_; }
  [[nodiscard]] const std::vector<std::size_t>& places_of(JobId job) const { return needs_.at(job).places; }
  [[nodiscard]] std::size_t device_index(std::size_t place) const { return places_[place].device; }
  [[nodiscard]] const DeviceInfo& device_at(std::size_t place) const {
    return topology_->devices[device_index(place)];
  }
  [[nodiscard]] ProfileCache& cache() const { return *cache_; }
  [[nodiscard]] std::optional<int> slots() const { return slots_; }
  [[nodiscard]] int cores() const { return static_cast<int>(cores_); }

  /// Its tasks are those jobs, in that order. Dependencies on other jobs count as met.
  [[nodiscard]] PlanningProblem problem(std::span<const JobId> listed,
                                        std::vector<DeviceState> devices) const;

  /// Null if the job has never been profiled on that model of device.
  [[nodiscard]] const JobProfile* profile(JobId job, const DeviceInfo& device) const;
  [[nodiscard]] std::optional<double> solo_s(JobId job, const DeviceInfo& device) const;
  /// The GPU memory to reserve for the job. Empty if unknown.
  [[nodiscard]] std::optional<std::size_t> memory_bytes(JobId job) const;

  /// These also hold for every job with the same command. `learn` gives the reason if the profile is not
  /// cached.
  std::optional<std::string> learn(JobId job, const JobProfile& profile, std::vector<KernelTotal> kernels);
  void expect_memory(JobId job, std::size_t bytes);

 private:
  /// What is known of all the jobs with one profile key, on GPUs or on the host.
  struct KnownUse {
    std::string key;
    bool is_on_host = false;
    std::vector<JobProfile> profiles{};
    std::vector<std::shared_ptr<const Demand>> demands{};
    std::optional<std::size_t> held_bytes{};
  };

  struct JobNeeds {
    /// Where the job may run.
    std::vector<std::size_t> places;
    KnownUse* known = nullptr;
  };

  [[nodiscard]] KnownUse& known_use(const std::string& key, bool is_on_host);
  void update_demands(KnownUse& known) const;
  /// The one with the most memory.
  [[nodiscard]] const DeviceInfo& largest_device(const std::vector<std::size_t>& places) const;
  void narrow_by_memory(const Job& job, JobNeeds& needs) const;
  void set_order(const std::vector<JobId>& jobs);
  [[nodiscard]] PlanningTask task(JobId id) const;

  const Topology* topology_;
  ProfileCache* cache_;
  Policy policy_;
  std::optional<Partitions> partitions_;
  std::optional<int> slots_;
  double cores_;
  std::size_t host_bytes_;
  std::vector<DeviceOrPartition> places_;
  JobQueue queue_;
  std::unordered_map<JobId, JobNeeds> needs_;
  std::map<std::pair<std::string, bool>, KnownUse> known_;
  /// Jobs that may run in the same places form a group, so that no device idles while jobs wait for another.
  std::map<std::vector<std::size_t>, std::size_t> groups_;
};

}  // namespace fullwarp::jobs
