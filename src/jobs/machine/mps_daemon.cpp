#include "jobs/machine/mps_daemon.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "base/failure.hpp"
#include "base/file_lock.hpp"
#include "base/files.hpp"
#include "base/pipe.hpp"
#include "base/process.hpp"
#include "base/temporary_folder.hpp"
#include "base/text.hpp"

namespace fullwarp::jobs {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::string_view kReady = "ready";

std::string variable_or(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

/// A variable that the daemon was started with. Another user's cannot be read.
std::optional<std::string> daemons_variable(const fs::path& pipe_folder, const std::string& name) {
  const int pid =
      std::atoi(read_system_file(pipe_folder / "nvidia-cuda-mps-control.pid").value_or("").c_str());
  const std::string environment = read_system_file(fmt::format("/proc/{}/environ", pid)).value_or("");
  for (const std::string_view entry : split(environment, '\0')) {
    if (entry.starts_with(name + "=")) return std::string(entry.substr(name.size() + 1));
  }
  return std::nullopt;
}

template <class Condition>
bool becomes_true(Condition condition, Seconds limit) {
  const double deadline = monotonic_seconds() + limit.count();
  while (!condition()) {
    if (monotonic_seconds() > deadline) return false;
    std::this_thread::sleep_for(5ms);
  }
  return true;
}

/// Gives what went wrong.
std::optional<std::string> start_daemon(const MpsControl& control, const std::string& uuid) {
  const fs::path output = fs::path(control.pipe_folder) / "start.log";
  const Descriptor file(::open(output.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  const pid_t starter = spawn({control.program, "-d"},
                              {{"CUDA_VISIBLE_DEVICES", uuid},
                               {kMpsPipeVariable, control.pipe_folder},
                               {kMpsLogVariable, control.pipe_folder}},
                              file.get(), file.get());
  int status = -1;
  becomes_true([&] { return ::waitpid(starter, &status, WNOHANG) != 0; }, 10s);
  if (status == 0 && becomes_true([&] { return control.answers(); }, 3s)) return std::nullopt;
  const std::string said = last_lines(read_system_file(output).value_or(""), 2);
  return said.empty() ? "its daemon does not answer" : "its daemon does not start: " + said;
}

}  // namespace

MpsDaemon::MpsDaemon(MpsControl control, const fs::path& log_folder)
    : control_(std::move(control)), log_(log_folder / "server.log") {
  std::error_code missing;
  if (const std::uintmax_t size = fs::file_size(log_, missing); !missing) log_read_ = size;
}

MpsDaemon::~MpsDaemon() {
  if (!is_ours() || !waits_) return;
  lease_ = {};
  std::error_code unreadable;
  becomes_true(
      [&] {
        return keeper_ > 0 ? ::waitpid(keeper_, nullptr, WNOHANG) != 0
                           : !fs::exists(control_.pipe_folder, unreadable);
      },
      30s);
}

std::unique_ptr<MpsDaemon> MpsDaemon::find_users(const std::string& program, const Device& device,
                                                 const std::vector<Device>& installed) {
  const MpsControl control{program, variable_or(kMpsPipeVariable, "/tmp/nvidia-mps")};
  std::error_code unreadable;
  if (!fs::exists(control.pipe_folder, unreadable) || !control.answers()) return nullptr;
  const std::optional<std::string> served = daemons_variable(control.pipe_folder, "CUDA_VISIBLE_DEVICES");
  if (served && std::ranges::count(visible_among(installed, *served), device.uuid, &Device::uuid) == 0)
    return nullptr;
  return std::make_unique<MpsDaemon>(control,
                                     daemons_variable(control.pipe_folder, kMpsLogVariable)
                                         .value_or(variable_or(kMpsLogVariable, "/var/log/nvidia-mps")));
}

std::unique_ptr<MpsDaemon> MpsDaemon::start(const std::string& program, const Device& device,
                                            const fs::path& lease, const std::string& fullwarp) {
  Descriptor held = lock_shared(lease);
  const auto leased = [&] { return MpsControl{program, read_system_file(lease).value_or("")}; };
  pid_t keeper = 0;
  std::error_code unreadable;
  if (!fs::exists(leased().pipe_folder, unreadable) || !leased().answers()) {
    auto [said, keepers_end] = make_pipe();
    keeper = spawn({fullwarp, kMpsKeeperCommand, "--", program, device.uuid, lease}, {},
                   {-1, keepers_end.get(), -1}, true);
    keepers_end = {};
    std::array<char, 1024> words{};
    const std::string answer(words.data(), static_cast<std::size_t>(std::max<ssize_t>(
                                               0, ::read(said.get(), words.data(), words.size()))));
    if (answer != kReady) {
      ::waitpid(keeper, nullptr, 0);
      throw Unsupported(answer.empty() ? "its daemon does not start" : answer);
    }
  }
  auto daemon = std::make_unique<MpsDaemon>(leased(), leased().pipe_folder);
  daemon->lease_ = std::move(held);
  daemon->keeper_ = keeper;
  return daemon;
}

std::optional<MpsFault> MpsDaemon::new_fault() {
  std::string text;
  static_cast<void>(attempt([&] {
    const File file = File::open(log_);
    const std::uint64_t size = file.size().value_or(0);
    if (size < log_read_) log_read_ = 0;
    text.resize(size - log_read_);
    file.read_at(log_read_, text.data(), text.size());
  }));
  text.erase(text.rfind('\n') + 1);
  log_read_ += text.size();
  return find_fault(text);
}

void keep_mps(const std::string& program, const std::string& uuid, const fs::path& lease) {
  ::prctl(PR_SET_NAME, "mps-keeper");
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  // Only the lease decides. A handler, unlike ignoring, is not passed on to the daemon.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) static_cast<void>(std::signal(signal, [](int) {}));
  // The daemon's sockets go there, and a long path fails without a word.
  constexpr std::size_t kLongestParent = 50;
  if (variable_or("TMPDIR", "").size() > kLongestParent) ::unsetenv("TMPDIR");
  // Whoever asks for the lease next waits until this daemon is wholly gone.
  Descriptor last_holder;
  const TemporaryFolder folder;
  const MpsControl control{program, fs::absolute(folder.path())};
  std::optional<std::string> trouble;
  const std::optional<Failure> failure = attempt([&] {
    trouble = start_daemon(control, uuid);
    File::create(lease).write(control.pipe_folder);
    File::standard_output().write(trouble.value_or(std::string(kReady)));
  });
  if (!trouble && !failure) last_holder = lock_alone(lease);
  static_cast<void>(attempt([&] { static_cast<void>(control.ask("quit")); }));
  end_children_except({});
}

}  // namespace fullwarp::jobs
