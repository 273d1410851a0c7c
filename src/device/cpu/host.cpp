#include "device/cpu/host.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "base/files.hpp"
#include "base/text.hpp"

namespace fullwarp::cpu {
namespace fs = std::filesystem;
namespace {

std::optional<std::size_t> leading_number(std::string_view text) {
  text = trim(text);
  std::size_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) return std::nullopt;
  return value;
}

std::optional<std::size_t> number_in(const fs::path& file) {
  return leading_number(read_system_file(file).value_or(""));
}

/// The value on the first line that reads `key<separator>value`.
std::optional<std::string> field_in(const fs::path& file, std::string_view key, char separator) {
  const std::string text = read_system_file(file).value_or("");
  for (const std::string_view line : split(text, '\n')) {
    const std::size_t at = line.find(separator);
    if (at != std::string_view::npos && trim(line.substr(0, at)) == key)
      return std::string(trim(line.substr(at + 1)));
  }
  return std::nullopt;
}

std::optional<std::size_t> meminfo_bytes(const fs::path& root, std::string_view key) {
  const auto kibibytes = leading_number(field_in(root / "proc/meminfo", key, ':').value_or(""));
  return kibibytes ? std::optional(*kibibytes * kKiB) : std::nullopt;
}

/// This process's cgroup and those above it, in the unified hierarchy and in version 1's for `controller`.
std::vector<fs::path> cgroups(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> folders;
  const std::string text = read_system_file(root / "proc/self/cgroup").value_or("");
  for (const std::string_view line : split(text, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() < 3) continue;
    const bool unified = fields[1].empty();
    if (!unified && std::ranges::count(split(fields[1], ','), controller) == 0) continue;
    fs::path folder = root / "sys/fs/cgroup" / (unified ? "" : controller);
    folders.push_back(folder);
    // The path may hold colons of its own, as containerd's do.
    const fs::path path = line.substr(fields[0].size() + 1 + fields[1].size() + 1);
    for (const fs::path& step : path.relative_path()) folders.push_back(folder /= step);
  }
  return folders;
}

std::optional<std::size_t> cgroup_room(const fs::path& folder) {
  const bool unified = number_in(folder / "memory.current").has_value();
  const auto limit = number_in(folder / (unified ? "memory.max" : "memory.limit_in_bytes"));
  const auto used = number_in(folder / (unified ? "memory.current" : "memory.usage_in_bytes"));
  if (!limit || !used) return std::nullopt;
  const auto stat = [&](const std::string& key) {
    return leading_number(field_in(folder / "memory.stat", unified ? key : "total_" + key, ' ').value_or(""))
        .value_or(0);
  };
  // The kernel drops cached files before it kills anything.
  const std::size_t held = *used - std::min(*used, stat("inactive_file") + stat("active_file"));
  return *limit - std::min(*limit, held);
}

std::optional<double> cgroup_quota(const fs::path& folder) {
  const std::string unified = read_system_file(folder / "cpu.max").value_or("");
  const auto words = split(unified, ' ');
  const auto quota = words.size() == 2 ? leading_number(words[0]) : number_in(folder / "cpu.cfs_quota_us");
  const auto period = words.size() == 2 ? leading_number(words[1]) : number_in(folder / "cpu.cfs_period_us");
  if (!quota || !period || *period == 0) return std::nullopt;
  return static_cast<double>(*quota) / static_cast<double>(*period);
}

template <class T>
void keep_least(std::optional<T>& least, const std::optional<T>& candidate) {
  if (candidate && (!least || *candidate < *least)) least = candidate;
}

}  // namespace

Host::Host(fs::path root) : root_(std::move(root)) {}

std::optional<std::string> Host::model() const {
  // Arm has no "model name"; its boards name themselves.
  for (const std::string_view key : {"model name", "Model", "Hardware"}) {
    if (auto name = field_in(root_ / "proc/cpuinfo", key, ':')) return name;
  }
  return std::nullopt;
}

std::optional<std::string> Host::system_name() const {
  auto name = field_in(root_ / "etc/os-release", "PRETTY_NAME", '=');
  if (name) std::erase(*name, '"');
  return name;
}

std::optional<std::size_t> Host::total_memory() const { return meminfo_bytes(root_, "MemTotal"); }

std::optional<std::size_t> Host::available_memory() const {
  auto least = meminfo_bytes(root_, "MemAvailable");
  for (const fs::path& folder : cgroups(root_, "memory")) keep_least(least, cgroup_room(folder));
  return least;
}

std::optional<double> Host::core_quota() const {
  std::optional<double> least;
  for (const fs::path& folder : cgroups(root_, "cpu")) keep_least(least, cgroup_quota(folder));
  return least;
}

std::optional<std::size_t> Host::last_level_cache() const {
  std::map<std::string, std::size_t> by_sharers;
  const auto folder_of = [&](int core) { return root_ / fmt::format("sys/devices/system/cpu/cpu{}", core); };
  std::error_code unreadable;
  for (int core = 0; fs::exists(folder_of(core), unreadable); ++core) {
    const auto cache = [&](int index) { return folder_of(core) / fmt::format("cache/index{}", index); };
    int count = 0;
    while (number_in(cache(count) / "size")) ++count;
    if (count == 0) continue;  // an offline core lists none
    by_sharers[read_system_file(cache(count - 1) / "shared_cpu_list").value_or("")] =
        number_in(cache(count - 1) / "size").value_or(0) * kKiB;
  }
  if (by_sharers.empty()) return std::nullopt;
  std::size_t total = 0;
  for (const auto& [sharers, bytes] : by_sharers) total += bytes;
  return total;
}

std::optional<Seconds> Host::busy_time() const {
  const auto line = field_in(root_ / "proc/stat", "cpu", ' ');
  if (!line) return std::nullopt;
  const auto columns = split(*line, ' ');
  std::size_t ticks = 0;
  // user, nice, system, irq, softirq, and what the hypervisor stole
  for (const std::size_t column : {0U, 1U, 2U, 5U, 6U, 7U}) {
    if (column < columns.size()) ticks += leading_number(columns[column]).value_or(0);
  }
  return Seconds(static_cast<double>(ticks) / static_cast<double>(::sysconf(_SC_CLK_TCK)));
}

int usable_cores() {
  static const int cores = [] {
    cpu_set_t allowed;
    const int count = ::sched_getaffinity(::getpid(), sizeof allowed, &allowed) == 0
                          ? CPU_COUNT(&allowed)
                          : static_cast<int>(std::thread::hardware_concurrency());
    const double quota = Host().core_quota().value_or(count);
    return std::max(1, std::min(count, static_cast<int>(std::ceil(quota))));
  }();
  return cores;
}

std::string host_name() {
  if (const char* node = std::getenv("SLURMD_NODENAME"); node != nullptr && *node != '\0') return node;
  utsname system{};
  ::uname(&system);
  return system.nodename;
}

}  // namespace fullwarp::cpu
