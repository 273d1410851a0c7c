#include "base/interrupt.hpp"

#include <atomic>
#include <csignal>
#include <ctime>

namespace fullwarp {
namespace {

std::atomic<int> received_signal{0};
std::atomic<long long> received_at_ms{0};

void note_signal(int signal) {
  // `timeout` and `make` pass on a signal that the process group got as well: that is still one request.
  constexpr long long kSameRequestMs = 200;
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  const long long now_ms = now.tv_sec * 1000LL + now.tv_nsec / 1'000'000;
  if (received_signal.exchange(signal) == 0) {
    received_at_ms = now_ms;
  } else if (now_ms - received_at_ms > kSameRequestMs) {
    static_cast<void>(std::signal(signal, SIG_DFL));
    static_cast<void>(std::raise(signal));
  }
}

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) ::sigaction(signal, &action, nullptr);
  // Under nohup it is ignored, and stays so.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) ::sigaction(SIGHUP, &action, nullptr);
}

void stop_if_interrupted() {
  if (received_signal != 0) throw Interrupted();
}

int interrupting_signal() { return received_signal; }

}  // namespace fullwarp
