#include "base/supervisor.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>

#include "base/child_process.hpp"
#include "base/files.hpp"
#include "base/interrupt.hpp"
#include "base/pipe.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kUsualPipeBytes = 64 * kKiB;
/// The most that Linux grants by default. A program that fills its pipe has to wait for us.
constexpr std::size_t kLargePipeBytes = kMiB;

std::atomic<int> wake_descriptor{-1};

void wake_supervisor(int /*signal*/) {
  const int saved = errno;
  ::eventfd_write(wake_descriptor, 1);
  errno = saved;
}

/// Our end, which never blocks, and the child's.
std::pair<Descriptor, Descriptor> pipe_from_child() {
  auto [ours, childs] = make_pipe();
  ::fcntl(ours.get(), F_SETFL, O_NONBLOCK);
  ::fcntl(ours.get(), F_SETPIPE_SZ, kLargePipeBytes);
  return {std::move(ours), std::move(childs)};
}

/// Empty if nothing is there now. It closes the pipe at its end.
std::string_view read_some(Descriptor& pipe, std::vector<char>& buffer) {
  if (!pipe.is_open()) return {};
  const ssize_t count = ::read(pipe.get(), buffer.data(), buffer.size());
  if (count == 0) pipe = Descriptor();
  return {buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0))};
}

/// The count of bytes that it took out of the pipe. It does not copy them, which would hold the writer up.
std::size_t discard_some(Descriptor& pipe, std::vector<char>& buffer) {
  static const Descriptor kNull(::open("/dev/null", O_WRONLY | O_CLOEXEC));
  const ssize_t count =
      ::splice(pipe.get(), nullptr, kNull.get(), nullptr, kLargePipeBytes, SPLICE_F_NONBLOCK);
  return count > 0 ? static_cast<std::size_t>(count) : read_some(pipe, buffer).size();
}

/// A child starts in our memory, and Linux carries that peak over into its own.
std::optional<std::size_t> peak_above_ours(std::size_t peak_bytes) {
  // The kernel's counters lag by some pages on each core.
  constexpr std::size_t kSlackBytes = kMiB;
  // Ours only grows, so a child below the last reading needs no new one.
  static std::size_t ours = 0;
  if (peak_bytes > ours + kSlackBytes) ours = own_peak_bytes();
  return peak_bytes > ours + kSlackBytes ? std::optional(peak_bytes) : std::nullopt;
}

/// It spares daemons: one such as a compiler's server is meant to serve the next run too. It tells whether
/// any other process was still running.
bool end_leftovers(Pids spared) {
  bool has_leftovers = false;
  for (const pid_t child : own_children()) {
    if (::getsid(child) != ::getsid(0)) spared.insert(child);
    has_leftovers = has_leftovers || !spared.contains(child);
  }
  return has_leftovers && end_children_except(spared);
}

}  // namespace

class Supervisor::RunningProgram {
 public:
  /// Throws `Unsupported` if it cannot start.
  explicit RunningProgram(const Launch& launch) : launch_(&launch), process_(start_process()) {}

  [[nodiscard]] pid_t pid() const { return process_.pid(); }

  /// The count of bytes that came.
  std::size_t read_streams(std::vector<char>& buffer) {
    const std::size_t discarded = launch_->on_output ? 0 : discard_some(output, buffer);
    const std::string_view printed = launch_->on_output ? read_some(output, buffer) : std::string_view();
    if (!printed.empty()) launch_->on_output(printed);
    if (!printed.empty() && launch_->output_renews_timeout) timed_from = Clock::now();
    const std::string_view error_bytes = read_some(errors, buffer);
    if (!error_bytes.empty()) {
      keep_tail(error_tail, error_bytes, kTailBytes);
      if (launch_->on_errors) launch_->on_errors(error_bytes);
    }
    return discarded + printed.size() + error_bytes.size();
  }

  bool has_ended() {
    const std::optional<ExitStatus> status = process_.try_wait();
    if (!status) return false;
    ending = {.started = started_, .wall = Clock::now() - start_};
    if (status->code != 0) ending.failure = status->describe();
    ending.peak_bytes = peak_above_ours(status->peak_bytes);
    return true;
  }

  Clock::time_point timed_from;
  Descriptor output, errors;
  std::string error_tail;
  Ending ending;

 private:
  static constexpr std::size_t kTailBytes = 4 * kKiB;

  ChildProcess start_process() {
    Descriptor output_end;
    Descriptor errors_end;
    std::tie(output, output_end) = pipe_from_child();
    std::tie(errors, errors_end) = pipe_from_child();
    // The supervisor ends it, together with its orphans.
    const ChildOptions options{.words = launch_->words,
                               .environment = launch_->environment,
                               .descriptors = {-1, output_end.get(), errors_end.get()},
                               .is_detached = true};
    started_ = std::chrono::system_clock::now();
    start_ = timed_from = Clock::now();
    return ChildProcess(options);
  }

  const Launch* launch_;
  std::chrono::system_clock::time_point started_;
  Clock::time_point start_;
  /// It is last, since `start_process` sets the others.
  ChildProcess process_;
};

Supervisor::Supervisor()
    : wake_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      outer_wake_(wake_descriptor),
      buffer_(kUsualPipeBytes) {
  if (!wake_.is_open()) throw Error(fmt::format("cannot watch child processes: {}", std::strerror(errno)));
  wake_descriptor = wake_.get();
  struct sigaction action{};
  action.sa_handler = wake_supervisor;
  action.sa_flags = SA_RESTART | SA_NOCLDSTOP;
  ::sigaction(SIGCHLD, &action, &outer_action_);
  // If our parent left it blocked, we would notice a program's end late, and time it wrongly.
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGCHLD);
  ::pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

Supervisor::~Supervisor() {
  ::sigaction(SIGCHLD, &outer_action_, nullptr);
  wake_descriptor = outer_wake_;
}

Ending Supervisor::run(const Launch& launch) {
  const Pids earlier = own_children();
  std::optional<RunningProgram> started;
  try {
    started.emplace(launch);
  } catch (const Unsupported& error) {
    return {.failure = error.what()};
  }
  RunningProgram& child = *started;
  try {
    wait_for(child, launch);
  } catch (...) {
    end_children_except(earlier);
    throw;
  }
  if (child.ending.failure) {
    end_children_except(earlier);
  } else if (!launch.may_leave_processes) {
    child.ending.left_jobs = end_leftovers(earlier);
  }

  // All that it wrote is in the pipes by now, but a process that it left may write for ever.
  for (std::size_t bytes = 0; bytes < kLargePipeBytes && child.read_streams(buffer_) > 0;)
    bytes += buffer_.size();
  for (Descriptor* pipe : {&child.output, &child.errors}) {
    if (!pipe->is_open()) continue;
    // Past a quota of pipe memory, all the user's new pipes are tiny.
    ::fcntl(pipe->get(), F_SETPIPE_SZ, kUsualPipeBytes);
    background_pipes_.push_back(std::move(*pipe));
  }
  constexpr std::size_t kTailLines = 10;
  child.ending.error_tail = last_lines(child.error_tail, kTailLines);
  return std::move(child.ending);
}

void Supervisor::wait_for(RunningProgram& child, const Launch& launch) {
  // Another thread may take the signal that would have ended our wait.
  constexpr Milliseconds kLongestWait{50};
  const int earlier_signal = interrupting_signal();
  for (bool ended = false; !ended;) {
    const Milliseconds left =
        launch.timeout ? Milliseconds(*launch.timeout - (Clock::now() - child.timed_from)) : kLongestWait;
    if (left.count() <= 0) {
      if (child.has_ended()) return;
      child.ending = {.failure = "was still running after " + format_duration(launch.timeout.value_or(left))};
      return;
    }
    std::vector<pollfd> watched{
        {wake_.get(), POLLIN, 0}, {child.output.get(), POLLIN, 0}, {child.errors.get(), POLLIN, 0}};
    for (const Descriptor& pipe : background_pipes_) watched.push_back({pipe.get(), POLLIN, 0});
    ::poll(watched.data(), watched.size(), static_cast<int>(std::min(left, kLongestWait).count()) + 1);

    ended = child.has_ended();
    if (eventfd_t count = 0; watched.front().revents != 0 && ::eventfd_read(wake_.get(), &count) == 0) {
      // The signal that we have just taken may be the child's own.
      ended = ended || child.has_ended();
      // A script that stops a server and waits for it to vanish would otherwise wait for ever.
      static_cast<void>(subreaper_.collect_orphans(child.pid()));
    }
    if (const std::size_t bytes = ended ? 0 : child.read_streams(buffer_);
        bytes > 0 && bytes < buffer_.size()) {
      // Waking us for each line would cost a program more than writing it. Its end still wakes us at once.
      constexpr timespec kPause{.tv_sec = 0, .tv_nsec = 200'000};
      ::ppoll(watched.data(), 1, &kPause, nullptr);
    }
    for (Descriptor& pipe : background_pipes_) read_some(pipe, buffer_);
    std::erase_if(background_pipes_, std::not_fn(&Descriptor::is_open));
    // A cleanup that starts after Ctrl-C must be let finish.
    if (earlier_signal == 0) stop_if_interrupted();
  }
}

std::size_t own_peak_bytes() {
  const std::string status = read_system_file("/proc/self/status").value_or("");
  for (const std::string_view key : {"VmHWM:", "VmRSS:"}) {
    if (const std::size_t at = status.find(key); at != std::string::npos)
      return std::strtoull(&status[at + key.size()], nullptr, 10) * kKiB;
  }
  return 0;
}

}  // namespace fullwarp
