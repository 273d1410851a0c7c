#include "load/run/send_loop.hpp"

#include <algorithm>
#include <ctime>

#include "base/interrupt.hpp"

namespace fullwarp::load {
namespace {

Nanos thread_cpu_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + Nanos(time.tv_nsec);
}

}  // namespace

void run_send_loop(Loop& loop, std::list<Sender>& senders, std::optional<Instant> synced_start,
                   const std::stop_token& stop) {
  // Not a round number, so that at round rates the ticks fall on every phase of a request.
  constexpr Nanos kTick = std::chrono::microseconds(97'331);
  constexpr std::chrono::milliseconds kLead(1);
  const Instant start = synced_start.value_or(Clock::now() + kLead);
  while (Clock::now() < start - kLead) loop.step(start - kLead);
  for (Sender& sender : senders) sender.start(start);
  Instant last_tick = start;
  Nanos cpu_at_tick = thread_cpu_time();
  const auto tick = [&](Instant now) {
    const Nanos before = std::exchange(cpu_at_tick, thread_cpu_time());
    for (Sender& sender : senders) sender.tick(now, now - last_tick, cpu_at_tick - before);
    last_tick = now;
  };

  for (Instant expected = start; interrupting_signal() == 0 && !stop.stop_requested();) {
    const Instant now = Clock::now();
    for (Sender& sender : senders) {
      if (now - expected > kStall) sender.note_stall(now - expected);
    }
    Instant wake = last_tick + kTick;
    for (Sender& sender : senders) wake = std::min(wake, sender.advance(now));
    if (std::ranges::all_of(senders, &Sender::is_finished)) break;
    if (now >= last_tick + kTick) tick(now);
    expected = std::max(now, wake);
    loop.step(wake);
  }
  const Instant end = Clock::now();
  tick(end);
  for (Sender& sender : senders) sender.interrupt(end);
}

}  // namespace fullwarp::load
