#pragma once

#include "jobs/local/attempt.hpp"
#include "jobs/local/reporter.hpp"
#include "jobs/local/workload.hpp"
#include "jobs/profile/timeline_file.hpp"
#include "jobs/results/records.hpp"

// Where attempts really ran, and what they showed of their jobs.
namespace fullwarp::jobs {

/// The device that its agents saw it use, if that is one of the batch's and not the one that it was given.
[[nodiscard]] std::optional<std::size_t> strayed_to(const Attempt& attempt, const Workload& workload);

/// Before the batch starts.
void warn_of_devices_outside(const Workload& workload, Reporter& reporter);

/// Puts into the record where it really ran, and warns where that is not what was planned.
void confirm_placement(const Job& job, const Attempt& attempt, const Workload& workload, Reporter& reporter,
                       records::Job& record);

/// Where it took more GPU memory than was kept for it, more is kept from now on.
void check_memory_use(std::size_t job, const Attempt& attempt, Workload& workload);

/// Records where its kernels ran, and caches the profiles of those that it launched for the first time.
void record_steering(std::size_t job, const Attempt& attempt, const Workload& workload, ProfileCache& cache,
                     const records::Text& run, Reporter& reporter);

/// Gives its profile's record, and has the workload learn it if it is whole. `timeline` may be null.
[[nodiscard]] records::Profile take_profile(std::size_t job, const Attempt& attempt,
                                            const MonitorReport& report, Workload& workload,
                                            TimelineFile* timeline);

}  // namespace fullwarp::jobs
