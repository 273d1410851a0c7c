#include "link/channel/futex_event.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace fullwarp::link {

void FutexEvent::wake() {
  for (std::uint32_t seen = word_.load(); (seen & kHasSleepers) != 0;) {
    if (!word_.compare_exchange_weak(seen, seen + 1)) continue;
    ::syscall(SYS_futex, &word_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
    return;
  }
}

void FutexEvent::sleep(std::uint32_t seen, std::chrono::nanoseconds time) {
  const timespec limit{time.count() / std::nano::den, time.count() % std::nano::den};
  ::syscall(SYS_futex, &word_, FUTEX_WAIT, seen, &limit, nullptr, 0);
}

}  // namespace fullwarp::link
