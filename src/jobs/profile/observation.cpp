#include "jobs/profile/observation.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/failure.hpp"
#include "base/files.hpp"
#include "base/record.hpp"
#include "base/units.hpp"

namespace fullwarp::jobs {
namespace {

namespace fs = std::filesystem;

template <class Struct>
std::map<fs::path, Struct> read_each(const fs::path& folder, std::string_view suffix) {
  std::map<fs::path, Struct> found;
  std::error_code unreadable;
  for (fs::directory_iterator entry(folder, unreadable), end; entry != end; entry.increment(unreadable)) {
    if (entry->path().extension() != suffix) continue;
    static_cast<void>(attempt([&] {
      found.emplace(entry->path(), Record::parse(read_file(entry->path(), 256 * kMiB)).as<Struct>());
    }));
  }
  return found;
}

/// A process that only counted the devices has no context, and no trace to lose.
bool has_used_gpu(const agent::ProcessStatus& process) {
  return !process.devices.empty() || process.has_launched || process.peak_bytes > 0;
}

}  // namespace

Observation Observation::read(const fs::path& folder) {
  Observation observation;
  for (auto& [path, status] : read_each<agent::ProcessStatus>(folder, agent::kStatusSuffix))
    observation.processes.push_back(std::move(status));
  return observation;
}

std::optional<std::int64_t> Observation::peak_bytes(std::int64_t per_context) const {
  std::optional<std::int64_t> most;
  for (const agent::ProcessStatus& newest : processes) {
    if (!newest.peak_bytes) return std::nullopt;
    std::int64_t together = 0;
    for (const agent::ProcessStatus& other : processes) {
      const bool is_there =
          other.start_s <= newest.start_s && other.end_s.value_or(newest.start_s) >= newest.start_s;
      if (is_there && has_used_gpu(other)) together += other.peak_bytes.value_or(0) + per_context;
    }
    most = std::max(most.value_or(0), together);
  }
  return most;
}

std::vector<agent::UsedDevice> Observation::devices() const {
  std::vector<agent::UsedDevice> used;
  for (const agent::ProcessStatus& process : processes) {
    for (const agent::UsedDevice& device : process.devices) {
      if (std::ranges::count(used, device.uuid, &agent::UsedDevice::uuid) == 0) used.push_back(device);
    }
  }
  return used;
}

std::optional<bool> Observation::under_mps() const {
  std::optional<bool> all;
  for (const agent::ProcessStatus& process : processes) {
    for (const agent::UsedDevice& device : process.devices) {
      if (device.under_mps) all = all.value_or(true) && *device.under_mps;
    }
  }
  return all;
}

std::optional<std::string> Observation::why_partial() const {
  for (const agent::ProcessStatus& process : processes) {
    if (process.why_not_traced) return process.why_not_traced;
    if (!process.end_s && has_used_gpu(process))
      return "one of its processes ended without running its exit handlers";
  }
  if (devices().size() > 1) return "it used several GPUs";
  return std::nullopt;
}

std::vector<agent::SteeringReport> read_steering_reports(const fs::path& folder) {
  std::vector<agent::SteeringReport> reports;
  for (auto& [path, report] : read_each<agent::SteeringReport>(folder, agent::kSteeringSuffix))
    reports.push_back(std::move(report));
  return reports;
}

std::vector<ProcessTrace> read_traces(const fs::path& folder) {
  std::vector<ProcessTrace> traces;
  for (auto& [path, trace] : read_each<Trace>(folder, agent::kTraceSuffix))
    traces.push_back({std::atoll(path.filename().c_str()), std::move(trace),
                      fs::path(path).replace_extension(agent::kEventsSuffix)});
  return traces;
}

}  // namespace fullwarp::jobs
