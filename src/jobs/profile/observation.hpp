#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "jobs/agent/shared/protocol.hpp"
#include "jobs/agent/shared/trace.hpp"

namespace fullwarp::jobs {

/// What the agents in all of a job's processes have reported so far.
struct Observation {
  std::vector<agent::ProcessStatus> processes;

  [[nodiscard]] static Observation read(const std::filesystem::path& folder);

  /// The most that was allocated at one time, with `per_context` more for each process. Null if not traced.
  [[nodiscard]] std::optional<std::int64_t> peak_bytes(std::int64_t per_context = 0) const;
  [[nodiscard]] std::vector<agent::UsedDevice> devices() const;
  /// Null until a process has a context. False if any is outside MPS.
  [[nodiscard]] std::optional<bool> under_mps() const;
  /// Once the job is over: why its traces are incomplete.
  [[nodiscard]] std::optional<std::string> why_partial() const;
};

[[nodiscard]] std::vector<agent::SteeringReport> read_steering_reports(const std::filesystem::path& folder);

struct ProcessTrace {
  std::int64_t pid = 0;
  Trace trace;
  /// Its `TraceEvent`s, if a timeline was asked for.
  std::filesystem::path events;
};

[[nodiscard]] std::vector<ProcessTrace> read_traces(const std::filesystem::path& folder);

}  // namespace fullwarp::jobs
