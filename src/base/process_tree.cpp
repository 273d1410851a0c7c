#include "base/process_tree.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <thread>
#include <vector>

#include "base/files.hpp"
#include "base/interrupt.hpp"

namespace fullwarp {
namespace {

using ChildrenByParent = std::map<pid_t, Pids>;

ChildrenByParent read_process_table() {
  ChildrenByParent table;
  std::error_code unreadable;
  for (std::filesystem::directory_iterator entry("/proc", unreadable), end; entry != end;
       entry.increment(unreadable)) {
    const pid_t pid = std::atoi(entry->path().filename().c_str());
    if (pid <= 0) continue;
    // "pid (name) state parent ...", where the name may hold anything.
    const std::string stat = read_system_file(entry->path() / "stat").value_or("");
    const std::size_t name_end = stat.rfind(')');
    constexpr std::size_t kToParent = std::string_view(") S ").size();
    if (name_end != std::string::npos && name_end + kToParent < stat.size())
      table[std::atoi(&stat[name_end + kToParent])].insert(pid);
  }
  return table;
}

bool has_children() {
  siginfo_t ignored{};
  return ::waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/// Collects the children that have ended, and lists the others with their descendants.
std::vector<pid_t> surviving_trees(const Pids& spared) {
  std::vector<pid_t> alive;
  // What an ended child left behind becomes ours a moment later, so look until none has just ended.
  for (bool collected = true; collected && alive.empty() && has_children();) {
    collected = false;
    ChildrenByParent table = read_process_table();
    for (const pid_t child : table[::getpid()]) {
      if (spared.contains(child)) continue;
      if (::waitpid(child, nullptr, WNOHANG) == 0) {
        alive.push_back(child);
      } else {
        collected = true;
      }
    }
    for (std::size_t next = 0; next < alive.size(); ++next) {
      const Pids children = std::move(table[alive[next]]);
      table.erase(alive[next]);
      alive.insert(alive.end(), children.begin(), children.end());
    }
  }
  return alive;
}

}  // namespace

Pids own_children() { return has_children() ? read_process_table()[::getpid()] : Pids(); }

Pids own_descendants() {
  ChildrenByParent table = read_process_table();
  Pids found;
  for (std::vector<pid_t> next{::getpid()}; !next.empty();) {
    const Pids children = std::move(table[next.back()]);
    table.erase(next.back());
    next.pop_back();
    next.insert(next.end(), children.begin(), children.end());
    found.insert(children.begin(), children.end());
  }
  return found;
}

void end_children_except(const Pids& spared, std::optional<std::chrono::milliseconds> grace) {
  using namespace std::chrono_literals;
  // After Ctrl-C, a second one would end us first.
  if (!grace) grace = interrupting_signal() == 0 ? 1000ms : 100ms;
  // A process of another user, or one stuck in a driver, outlasts any signal.
  constexpr auto kGiveUp = 10s;
  const auto start = std::chrono::steady_clock::now();
  Pids asked;
  for (auto pause = 1ms;; pause = std::min(2 * pause, 50ms)) {
    const std::vector<pid_t> alive = surviving_trees(spared);
    const auto waited = std::chrono::steady_clock::now() - start;
    if (alive.empty() || waited > *grace + kGiveUp) return;
    for (const pid_t pid : alive) {
      if (waited > *grace) {
        ::kill(pid, SIGKILL);
      } else if (asked.insert(pid).second) {
        ::kill(pid, SIGTERM);
      }
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace fullwarp
