#include "jobs/local/launcher.hpp"

#include <fmt/core.h>
#include <glob.h>
#include <poll.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <map>

#include "base/failure.hpp"
#include "base/files.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/cuda_libraries.hpp"
#include "fullwarp/core/error.hpp"
#include "jobs/agent/shared/protocol.hpp"
#include "jobs/local/placement.hpp"
#include "jobs/store/paths.hpp"

namespace fullwarp::jobs {

namespace {

namespace fs = std::filesystem;

std::string new_log_name(const Job& job, std::map<std::string, int>& copies) {
  constexpr std::size_t kLongestStem = 100;
  std::string stem = hide_secrets(job.name).substr(0, kLongestStem);
  std::ranges::replace_if(
      stem, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '.'; }, '_');
  if (stem.starts_with('.') || stem.starts_with('-')) stem.front() = '_';
  std::string name = stem;
  while (!copies.emplace(name, 1).second) name = fmt::format("{}_{}", stem, ++copies[stem]);
  return name;
}

constexpr const char* kInjectionVariable = "CUDA_INJECTION64_PATH";

fs::path unpack_into(const fs::path& folder) {
  make_folder(folder);
  if (struct statvfs mount{}; ::statvfs(folder.c_str(), &mount) == 0 && (mount.f_flag & ST_NOEXEC) != 0)
    throw Unsupported(fmt::format("{} is mounted noexec. Set XDG_CACHE_HOME to a folder that is not",
                                  quote(folder.native())));
  fs::path path = folder / fmt::format("agent-{}.so", digest(agent_library()));
  if (read_system_file(path) != agent_library()) write_file(path, agent_library());
  return path;
}

/// It searches the toolkits, and the wheels of the Python on PATH and of the one that this command is
/// installed in.
std::vector<std::string> cupti_folders() {
  std::vector<std::string> patterns;
  if constexpr (gpu::kBuiltWithCuda) patterns = gpu::cuda_library_folders();
  for (const std::string& folder : std::vector(patterns))
    patterns.push_back(folder + "/../extras/CUPTI/lib64");
  patterns.insert(patterns.end(), {"/usr/local/cuda*/lib64", "/usr/local/cuda*/extras/CUPTI/lib64"});
  std::error_code unreadable;
  for (const fs::path& program :
       {fs::path(find_program("python3").value_or("")), fs::read_symlink("/proc/self/exe", unreadable)}) {
    const fs::path prefix = program.parent_path().parent_path();
    if (!prefix.empty())
      patterns.insert(patterns.end(), {prefix / "lib/python3*/site-packages/nvidia/*/lib", prefix / "lib"});
  }
  std::vector<std::string> folders;
  for (const std::string& pattern : patterns) {
    glob_t matches{};
    ::glob((pattern + "/libcupti.so.1?").c_str(), 0, nullptr, &matches);
    for (std::size_t i = 0; i < matches.gl_pathc; ++i)
      folders.push_back(fs::path(matches.gl_pathv[i]).parent_path());
    ::globfree(&matches);
  }
  return folders;
}

/// The variables that have the driver load the agent. It is unpacked into the cache, or else into
/// `spare_folder`. Throws `Unsupported`, saying why it cannot be used.
Variables injection_variables(const fs::path& spare_folder) {
  const char* taken = std::getenv(kInjectionVariable);
  if (taken != nullptr && *taken != '\0' && std::getenv(agent::kFolderVariable) == nullptr)
    throw Unsupported(fmt::format("{} already names another tool", kInjectionVariable));
  fs::path path;
  if (attempt([&] { path = unpack_into(cache_folder()); })) path = unpack_into(spare_folder);
  return {{kInjectionVariable, path}, {agent::kLibrariesVariable, join(cupti_folders(), ":")}};
}

}  // namespace

Launcher::Launcher(const ResourceModel& resources, LaunchOptions options, fs::path own_folder,
                   Reporter& reporter)
    : resources_(&resources),
      options_(std::move(options)),
      own_folder_(std::move(own_folder)),
      reporter_(&reporter) {}

std::string Launcher::log_of(JobId job) {
  if (options_.logs.empty()) return "";
  // Names are given in the queue's order, and not in the order in which jobs start.
  while (!log_names_.contains(job)) {
    const QueueEntry& next = resources_->queue().entries().at(log_names_.size());
    log_names_[next.id] = new_log_name(next.job, copies_by_log_name_);
  }
  return fs::absolute(options_.logs / (log_names_[job] + ".log"));
}

/// A daemon numbers its one device 0, so a command that names another by number would find none.
const MpsDaemon* Launcher::usable_daemon(const Job& job, const DeviceInfo& device, const MpsDaemon* daemon) {
  const std::optional<std::string> own = own_device_variable(job);
  if (!own || daemon == nullptr || !daemon->is_ours() || own == device.uuid) return daemon;
  const bool names_only_this = own == std::to_string(device.card) && !device.is_instance();
  const bool is_in_command = job.command.find("CUDA_VISIBLE_DEVICES=") != std::string::npos;
  if (names_only_this && (device.card == 0 || !is_in_command)) return daemon;
  reporter_->warn("mps", "jobs that set CUDA_VISIBLE_DEVICES themselves run outside MPS, and are time-sliced",
                  "Leave the choice to fullwarp, or pin them with `device`");
  return nullptr;
}

void Launcher::add_agent(JobId job, Attempt& attempt, Variables& variables) {
  if (!injection_) {
    if (const std::optional<Failure> failure =
            fullwarp::attempt([&] { injection_ = injection_variables(own_folder_); })) {
      reporter_->warn("agent",
                      "jobs are not profiled, checked, steered or kept to partitions: " + failure->reason);
      injection_.emplace();
    }
  }
  if (!injection_ || injection_->empty()) return;
  const DeviceOrPartition& place = resources_->places()[attempt.place];
  const JobProfile* profile = resources_->profile(job, resources_->device_at(attempt.place));
  attempt.is_traced = options_.tracing != Tracing::where_unknown || profile == nullptr || !profile->alone ||
                      profile->held_bytes == 0;
  const char* tracing = options_.tracing == Tracing::timeline ? agent::kTimeline : agent::kTotals;
  if (!attempt.is_traced) tracing = resources_->policy() == Policy::serial ? "" : agent::kErrors;
  const int parts = resources_->partitions().value_or(Partitions()).count;
  variables.insert(variables.end(), injection_->begin(), injection_->end());
  variables.insert(
      variables.end(),
      {{agent::kFolderVariable, attempt.folder},
       {agent::kTraceVariable, tracing},
       {agent::kSteeringVariable, attempt.steering},
       {agent::kPartitionVariable,
        place.partition ? fmt::format("{} {} {}", *place.partition, parts, place.multiprocessors) : ""}});
}

void Launcher::start(JobId id, const std::string& log, const MpsDaemon* daemon, Attempt& attempt) {
  const Job& job = resources_->job(id);
  const DeviceInfo& device = resources_->device_at(attempt.place);
  daemon = usable_daemon(job, device, daemon);
  if (daemon == nullptr) attempt.steering.clear();
  MonitorOptions monitor{.folder = attempt.folder,
                         .directory = job.directory,
                         .log = log,
                         .timeout = job.timeout,
                         .words = job.launch_words(),
                         .ends_with_runner = options_.jobs_end_with_runner};
  Variables& variables = monitor.environment;
  variables.emplace_back("PWD", job.directory);
  // Where NVML shows no GPU, CUDA may still have one, and the variable stays as it is.
  if (!resources_->topology().installed.empty()) variables.emplace_back("CUDA_VISIBLE_DEVICES", device.uuid);
  if (device.is_gpu()) {
    // A folder without a daemon keeps the job away from any that the user runs.
    variables.emplace_back(kMpsPipeVariable,
                           daemon != nullptr ? daemon->control().pipe_folder : agent::kNoDaemonFolder);
    add_agent(id, attempt, variables);
  }
  variables.insert(variables.end(), job.environment.begin(), job.environment.end());

  attempt.is_under_mps = daemon != nullptr;
  if (daemon != nullptr) {
    monitor.mps = daemon->control();
    if (daemon->is_ours()) variables.emplace_back("CUDA_VISIBLE_DEVICES", device.uuid);
    variables.emplace_back(agent::kServedDeviceVariable, daemon->is_ours() ? device.uuid : "");
    if (attempt.limits.sm_percent)
      variables.emplace_back(kMpsCapVariable, std::to_string(*attempt.limits.sm_percent));
    if (attempt.limits.low_priority) variables.emplace_back("CUDA_MPS_CLIENT_PRIORITY", "1");
  } else {
    attempt.limits = {};
    if (job.limits != Limits()) reporter_->warn("mps", "`sm_percent` and `priority` do nothing without MPS");
  }

  std::error_code ignored;
  fs::remove_all(attempt.folder, ignored);
  make_folder(attempt.folder);
  if (!log.empty()) make_folder(fs::path(log).parent_path());
  attempt.device_bytes_before = used_bytes(device);
  attempt.start_s = monotonic_seconds();
  attempt.monitor = start_monitor(options_.fullwarp, monitor, exits_.writer.get(),
                                  daemon != nullptr ? daemon->lease() : -1);
}

std::vector<pid_t> Launcher::wait(Seconds limit) const {
  pollfd readable{exits_.reader.get(), POLLIN, 0};
  ::poll(&readable, 1, static_cast<int>(Milliseconds(limit).count()) + 1);
  std::vector<pid_t> ended(256);
  const ssize_t bytes = ::read(exits_.reader.get(), ended.data(), ended.size() * sizeof(pid_t));
  ended.resize(static_cast<std::size_t>(std::max<ssize_t>(0, bytes)) / sizeof(pid_t));
  return ended;
}

}  // namespace fullwarp::jobs
