#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/machine/topology.hpp"
#include "jobs/queue/job.hpp"

namespace fullwarp::jobs {

/// Each GPU or each of its partitions, and last the host. Throws `InvalidInput` if a GPU cannot be so
/// divided.
[[nodiscard]] std::vector<Place> make_places(const Topology& topology,
                                             const std::optional<Partitions>& partitions);

/// Where its own keys let it go. Throws `InvalidInput` if that is nowhere.
[[nodiscard]] std::vector<std::size_t> allowed_places(const Job& job, const Topology& topology,
                                                      const std::vector<Place>& places);

/// By its `device`, or by hiding every GPU from itself.
[[nodiscard]] bool keeps_to_host(const Job& job);

/// The value that the job's environment or command gives CUDA_VISIBLE_DEVICES, as far as it can be read.
[[nodiscard]] std::optional<std::string> own_device_variable(const Job& job);

}  // namespace fullwarp::jobs
