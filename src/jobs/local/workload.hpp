#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "jobs/machine/topology.hpp"
#include "jobs/profile/profile_cache.hpp"
#include "jobs/queue/job.hpp"

namespace fullwarp::jobs {

/// A batch on a machine, with what is known of its jobs: all that goes into the planner.
class Workload {
 public:
  /// Throws `InvalidInput` for a job that could never run here.
  Workload(Batch batch, const Topology& topology, ProfileCache& cache, std::optional<int> slots);

  [[nodiscard]] const Batch& batch() const { return batch_; }
  [[nodiscard]] const std::vector<Job>& jobs() const { return batch_.jobs; }
  [[nodiscard]] Policy policy() const { return batch_.policy.value_or(Policy::automatic); }
  [[nodiscard]] const Topology& topology() const { return *topology_; }
  [[nodiscard]] const std::vector<Place>& places() const { return places_; }
  [[nodiscard]] const std::vector<std::size_t>& places_of(std::size_t job) const { return allowed_[job]; }
  [[nodiscard]] const Device& device_at(std::size_t place) const {
    return topology_->devices[places_[place].device];
  }
  [[nodiscard]] std::optional<int> slots() const { return slots_; }
  [[nodiscard]] int cores() const { return static_cast<int>(cores_); }

  /// Its tasks are those jobs, in that order. Dependencies on other jobs count as met.
  [[nodiscard]] Problem problem(std::span<const std::size_t> listed, std::vector<DeviceState> devices) const;

  /// For each job: of those that may start, the higher go first.
  [[nodiscard]] std::vector<double> urgency() const;

  /// Null if it has never been profiled on that model of device.
  [[nodiscard]] const Profile* profile(std::size_t job, const Device& device) const;
  [[nodiscard]] std::optional<double> solo_s(std::size_t job, const Device& device) const;
  /// The GPU memory to keep for it. Empty if unknown.
  [[nodiscard]] std::optional<std::size_t> memory_bytes(std::size_t job) const;

  /// These also hold for every job with the same command. `learn` gives the reason if the profile is not
  /// cached.
  std::optional<std::string> learn(std::size_t job, const Profile& profile, std::vector<KernelTotal> kernels);
  void expect_memory(std::size_t job, std::size_t bytes);

 private:
  /// Of all the jobs with one key, on GPUs or on the host.
  struct Knowledge {
    std::string key;
    bool is_on_host = false;
    std::vector<Profile> profiles{};
    std::vector<std::shared_ptr<const Demand>> demands{};
    std::optional<std::size_t> held_bytes{};
  };

  void refresh(Knowledge& knowledge) const;
  /// By memory, of those that it may use.
  [[nodiscard]] const Device& largest_device(std::size_t job) const;
  void narrow_by_memory(std::size_t index);
  [[nodiscard]] Task task(std::size_t index) const;

  Batch batch_;
  const Topology* topology_;
  ProfileCache* cache_;
  std::optional<int> slots_;
  double cores_;
  std::size_t host_bytes_;
  std::vector<Place> places_;
  std::vector<std::vector<std::size_t>> allowed_;
  std::deque<Knowledge> knowledge_;
  std::vector<Knowledge*> known_;
};

}  // namespace fullwarp::jobs
