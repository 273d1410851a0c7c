#include "jobs/machine/slurm_grant.hpp"

#include <cstdlib>

#include "base/units.hpp"

namespace fullwarp::jobs {
namespace {

/// Zero, which Slurm writes for "all", is no limit.
std::optional<int> count_in(const char* variable) {
  const char* text = std::getenv(variable);
  const int count = text == nullptr ? 0 : std::atoi(text);
  return count > 0 ? std::optional(count) : std::nullopt;
}

}  // namespace

std::optional<SlurmGrant> slurm_grant() {
  if (std::getenv("SLURM_JOB_ID") == nullptr || std::getenv("SLURMD_NODENAME") == nullptr)
    return std::nullopt;
  const bool is_a_task = std::getenv("SLURM_STEP_ID") != nullptr;
  SlurmGrant grant;
  // A batch script has the cores of all its node's tasks.
  if (is_a_task) grant.cores = count_in("SLURM_CPUS_PER_TASK");
  if (!grant.cores) grant.cores = count_in("SLURM_CPUS_ON_NODE");
  if (const std::optional<int> each = count_in("SLURM_MEM_PER_CPU"); each && grant.cores)
    grant.host_bytes = kMiB * static_cast<std::size_t>(*each) * static_cast<std::size_t>(*grant.cores);
  if (const std::optional<int> all = count_in("SLURM_MEM_PER_NODE"))
    grant.host_bytes = kMiB * static_cast<std::size_t>(*all);
  if (const char* gpus = std::getenv(is_a_task ? "SLURM_STEP_GPUS" : "SLURM_JOB_GPUS")) grant.gpus = gpus;
  return grant;
}

}  // namespace fullwarp::jobs
