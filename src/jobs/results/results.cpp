#include "jobs/results/results.hpp"

#include <fmt/core.h>
#include <algorithm>

#include "base/run_records.hpp"

namespace fullwarp::jobs {

namespace {

std::string jobs_finished(const Run& run) {
  const records::Count jobs =
      run.records.empty() ? std::nullopt : run.records.front().as<records::Outline>().jobs;
  if (!jobs) return "";
  const auto finished = std::ranges::count_if(run.all<records::Job>(), [](const records::Job& job) {
    return job.status != records::job_status::kCancelled;
  });
  return fmt::format("Jobs that finished: {} of {}", finished, *jobs);
}

}  // namespace

report::Provider results_provider() {
  using namespace records;
  return {.kinds = report::kinds_of<Profile, PlannedJob, Job, Batch, Steering>(),
          .sections =
              [](const Run& run, report::Detail detail) {
                return std::vector{plan_section(run, detail), batch_section(run, detail),
                                   steering_section(run, detail), profiles_section(run, detail)};
              },
          .figures = stored_figures,
          .work_done = jobs_finished};
}

}  // namespace fullwarp::jobs
