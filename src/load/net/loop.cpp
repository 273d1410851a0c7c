#include "load/net/loop.hpp"

#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>

#include "fullwarp/core/error.hpp"

namespace fullwarp::load {

Loop::Loop()
    : epoll_(::epoll_create1(EPOLL_CLOEXEC)),
      timer_(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)),
      buffer_(kSlice) {
  // A timerfd has no slack, unlike epoll's own time-out. Edge-triggered, it need not be read.
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.ptr = nullptr}};
  if (!epoll_.is_open() || !timer_.is_open() ||
      ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, timer_.get(), &event) != 0)
    throw Error(std::string("cannot wait for sockets: ") + std::strerror(errno));
}

bool Loop::watch(int descriptor, std::uint32_t events, Handler& handler) {
  epoll_event event{.events = events, .data = {.ptr = &handler}};
  return ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) == 0;
}

void Loop::change(int descriptor, std::uint32_t events, Handler& handler) {
  epoll_event event{.events = events, .data = {.ptr = &handler}};
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, descriptor, &event);
}

void Loop::forget(const Handler& handler) {
  for (std::size_t i = next_; i < fetched_; ++i) {
    if (events_[i].data.ptr == &handler) events_[i].data.ptr = nullptr;
  }
}

void Loop::fetch(Instant deadline) {
  const bool may_sleep = deadline > Clock::now();
  if (may_sleep && deadline != armed_for_) {
    const auto since_boot = std::chrono::duration_cast<Nanos>(deadline.time_since_epoch()).count();
    const itimerspec when{
        .it_value = {.tv_sec = since_boot / std::nano::den, .tv_nsec = since_boot % std::nano::den}};
    ::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &when, nullptr);
    armed_for_ = deadline;
  }
  const int count =
      ::epoll_wait(epoll_.get(), events_.data(), static_cast<int>(events_.size()), may_sleep ? -1 : 0);
  next_ = 0;
  fetched_ = static_cast<std::size_t>(std::max(0, count));
}

void Loop::step(Instant deadline) {
  if (!has_fetched_events()) fetch(deadline);
  if (!has_fetched_events()) return;
  const epoll_event event = events_[next_++];
  if (event.data.ptr != nullptr) static_cast<Handler*>(event.data.ptr)->on_ready(event.events);
}

}  // namespace fullwarp::load
