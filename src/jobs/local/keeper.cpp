#include "jobs/local/keeper.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/failure.hpp"
#include "base/file_lock.hpp"
#include "base/files.hpp"
#include "base/memory_file.hpp"
#include "base/process_tree.hpp"
#include "base/record.hpp"
#include "base/shell.hpp"
#include "base/text.hpp"

namespace fullwarp::jobs {
namespace {

namespace fs = std::filesystem;

// Beyond the standard three, the keeper has the doorbell, the lock of `kLockFile` and the MPS lease. The job
// inherits the last two, so that even with its keeper killed it is not started twice, and keeps its daemon.
constexpr int kDoorbell = 3;
constexpr const char* kLockFile = "alive.lock";
constexpr const char* kReportFile = "report.json";
// A file, and not a signal, so that a runner which did not start the keeper needs no process id.
constexpr const char* kCancelFile = "cancel";

/// Fields with NUL between, which alone keeps every byte of a path or an argument. Not the command line,
/// where `pgrep` would see each job twice.
std::string encode(const Orders& orders) {
  std::vector<std::string> fields{orders.folder,
                                  orders.directory,
                                  orders.log,
                                  orders.timeout ? std::to_string(orders.timeout->count()) : "",
                                  orders.mps.program,
                                  orders.mps.pipe_folder,
                                  orders.ends_with_runner ? "1" : "",
                                  std::to_string(orders.environment.size())};
  for (const auto& [name, value] : orders.environment) fields.insert(fields.end(), {name, value});
  fields.insert(fields.end(), orders.words.begin(), orders.words.end());
  return join(fields, std::string_view("\0", 1));
}

Orders decode(std::string_view bytes) {
  const std::vector<std::string_view> fields = split(bytes, '\0');
  std::size_t read = 0;
  const auto next = [&] { return std::string(fields.at(read++)); };
  Orders orders{.folder = next(), .directory = next(), .log = next()};
  if (const std::string timeout = next(); !timeout.empty()) orders.timeout = Seconds(std::stod(timeout));
  orders.mps = {next(), next()};
  orders.ends_with_runner = !next().empty();
  for (std::size_t left = std::stoul(next()); left > 0; --left) {
    std::string name = next();
    orders.environment.emplace_back(std::move(name), next());
  }
  while (read < fields.size()) orders.words.push_back(next());
  return orders;
}

std::int64_t resident_bytes(pid_t pid) {
  const std::string pages = read_system_file(fmt::format("/proc/{}/statm", pid)).value_or("");
  return std::atoll(pages.substr(pages.find(' ') + 1).c_str()) * ::getpagesize();
}

std::string name_of_process(std::int64_t pid) {
  return std::string(trim(read_system_file(fmt::format("/proc/{}/comm", pid)).value_or("")));
}

class Keeper {
 public:
  explicit Keeper(Orders orders) : orders_(std::move(orders)) {
    ::sigemptyset(&signals_);
    for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) ::sigaddset(&signals_, signal);
    if (orders_.ends_with_runner) ::sigaddset(&signals_, SIGCONT);
    // If it was ignored when the runner started, ended children would vanish with their status.
    static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
    ::sigprocmask(SIG_BLOCK, &signals_, nullptr);
    if (orders_.ends_with_runner) ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  }

  void run() {
    report_.keeper_pid = ::getpid();
    report_.start_s = monotonic_seconds();
    if (const std::optional<Failure> failure = attempt([&] { start(); })) {
      constexpr int kAsAShellWould = 127;
      report_.why_not_started = failure->reason;
      report_.exit_code = kAsAShellWould;
    } else {
      publish();
      wait();
    }
    report_.end_s = monotonic_seconds();
    add_usage();
    publish();
  }

 private:
  void start() {
    const auto cannot = [](std::string_view what, const std::string& path) {
      return Error(
          fmt::format("cannot {} {}: {}", what, quote(path), std::generic_category().message(errno)));
    };
    const Descriptor log(orders_.log.empty()
                             ? ::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)
                             : ::open(orders_.log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (!log.is_open()) throw cannot("write", orders_.log);
    if (::chdir(orders_.directory.c_str()) != 0) throw cannot("enter", orders_.directory);
    for (const auto& [name, value] : orders_.environment) {
      if (name == "PATH") ::setenv("PATH", value.c_str(), 1);
    }
    if (!find_program(orders_.words.front()))
      throw Error(fmt::format("{} is not a program", quote(orders_.words.front())));
    report_.pid = spawn(orders_.words, orders_.environment, {-1, log.get(), log.get()}, true);
    seen_.insert(static_cast<pid_t>(report_.pid));
  }

  /// False once no process is left.
  bool collect() {
    int status = 0;
    pid_t ended = 0;
    while ((ended = ::waitpid(-1, &status, WNOHANG)) > 0) {
      seen_.insert(ended);
      if (ended == report_.pid)
        report_.exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    return ended == 0;
  }

  void look_at_processes() {
    const Pids processes = own_descendants();
    seen_.insert(processes.begin(), processes.end());
    std::int64_t bytes = 0;
    std::vector<std::string> names;
    const bool has_ended = report_.exit_code || name_of_process(report_.pid) == kAwaitingShell;
    for (const pid_t pid : processes) {
      bytes += resident_bytes(pid);
      if (has_ended && pid != report_.pid) names.push_back(name_of_process(pid));
    }
    report_.host_bytes = std::max(report_.host_bytes.value_or(0), bytes);
    if (std::exchange(report_.stragglers, names) != names) publish();
  }

  void wait() {
    constexpr double kTickSeconds = 0.1;
    // Reading all of /proc is not free, so it is done ever less often.
    constexpr double kLongestGapSeconds = 5;
    double next_look_s = kTickSeconds;
    while (collect()) {
      const double elapsed_s = monotonic_seconds() - report_.start_s;
      const double left_s = orders_.timeout ? orders_.timeout->count() - elapsed_s : kTickSeconds;
      report_.timed_out = left_s <= 0;
      report_.cancelled = report_.cancelled || ::access((orders_.folder / kCancelFile).c_str(), F_OK) == 0;
      if (report_.timed_out || report_.cancelled) {
        end_job();
        return;
      }
      if (elapsed_s >= next_look_s) {
        look_at_processes();
        next_look_s = elapsed_s + std::min(elapsed_s, kLongestGapSeconds);
      }
      take_signal(std::min(left_s, kTickSeconds));
    }
    // Slurm ends an allocation with SIGCONT to every process, and then SIGTERM. A job may get its SIGTERM
    // first, and exit with 0 before we get ours.
    while (take_signal(0)) {
    }
    while (!report_.cancelled && monotonic_seconds() < warned_until_s_) take_signal(kTickSeconds);
  }

  /// Waits for less than a second.
  bool take_signal(double seconds) {
    const timespec pause{0, static_cast<long>(seconds * 1e9)};
    const int signal = ::sigtimedwait(&signals_, nullptr, &pause);
    if (signal == SIGCONT) warned_until_s_ = monotonic_seconds() + 1;
    if (signal > 0 && signal != SIGCHLD && signal != SIGCONT) report_.cancelled = true;
    return signal > 0;
  }

  void end_job() {
    constexpr std::chrono::seconds kTimeToSaveItsWork(5);
    const Pids processes = own_descendants();
    seen_.insert(processes.begin(), processes.end());
    // Signalling a client in the middle of a kernel can hang its neighbours.
    if (!orders_.mps.pipe_folder.empty())
      static_cast<void>(attempt([&] { orders_.mps.terminate_clients(processes); }));
    end_children_except({}, kTimeToSaveItsWork);
    report_.exit_code.reset();
  }

  void add_usage() {
    rusage usage{};
    ::getrusage(RUSAGE_CHILDREN, &usage);
    for (const timeval& time : {usage.ru_utime, usage.ru_stime})
      report_.cpu_s += static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) * 1e-6;
    // A child's peak starts at our own, so a smaller one is unknown.
    rusage own{};
    ::getrusage(RUSAGE_SELF, &own);
    if (usage.ru_maxrss > own.ru_maxrss)
      report_.host_bytes = std::max<std::int64_t>(report_.host_bytes.value_or(0), usage.ru_maxrss * 1024);
    for (const pid_t pid : seen_) report_.pids.push_back(std::to_string(pid));
  }

  /// A full disk must not end the keeper, and leave its job unwatched.
  void publish() const {
    static_cast<void>(attempt([&] {
      const fs::path draft = orders_.folder / "report.draft";
      File::create(draft).write(Record::of(report_).line());
      static_cast<void>(std::rename(draft.c_str(), (orders_.folder / kReportFile).c_str()));
    }));
  }

  Orders orders_;
  sigset_t signals_{};
  KeeperReport report_;
  Pids seen_;
  double warned_until_s_ = 0;
};

}  // namespace

pid_t start_keeper(const std::string& fullwarp, const Orders& orders, int doorbell, int mps_lease) {
  // Taken here, so that no moment passes in which the job runs and the lock is free.
  const Descriptor alive = lock_alone(orders.folder / kLockFile);
  return spawn({fullwarp, kKeeperCommand}, {},
               {memory_file(encode(orders)).get(), -1, orders.log.empty() ? STDERR_FILENO : -1, doorbell,
                alive.get(), mps_lease},
               true);
}

bool is_alive(const fs::path& folder) {
  std::error_code unreadable;
  return fs::exists(folder / kLockFile, unreadable) && !try_lock(folder / kLockFile);
}

std::optional<KeeperReport> read_report(const fs::path& folder) {
  std::optional<KeeperReport> report;
  if (const std::optional<std::string> line = read_system_file(folder / kReportFile))
    static_cast<void>(attempt([&] { report = Record::parse(*line).as<KeeperReport>(); }));
  return report;
}

bool is_over(const fs::path& folder) {
  const std::optional<KeeperReport> report = read_report(folder);
  return (report && report->end_s) || !is_alive(folder);
}

void signal_unkept_job(const fs::path& folder, int signal) {
  const std::optional<KeeperReport> report = read_report(folder);
  const bool is_unkept = report && !report->end_s && ::kill(static_cast<pid_t>(report->keeper_pid), 0) != 0;
  if (is_unkept && report->pid > 1 && is_alive(folder)) ::kill(-static_cast<pid_t>(report->pid), signal);
}

void cancel_job(const fs::path& folder) {
  signal_unkept_job(folder, SIGTERM);
  static_cast<void>(attempt([&] { static_cast<void>(File::create(folder / kCancelFile)); }));
}

void keep_job() {
  // So that `pkill fullwarp` ends the runner alone.
  ::prctl(PR_SET_NAME, "job-keeper");
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  ::fcntl(kDoorbell, F_SETFD, FD_CLOEXEC);
  Keeper(decode(read_file("/dev/stdin", 64 * kMiB))).run();
  const pid_t own = ::getpid();
  [[maybe_unused]] const ssize_t ignored = ::write(kDoorbell, &own, sizeof own);
}

}  // namespace fullwarp::jobs
