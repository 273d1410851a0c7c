#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/descriptor.hpp"
#include "load/clock.hpp"

namespace fullwarp::load {

/// Waits for sockets and for a deadline. It hands out one event a step, so that its owner can look at the
/// clock between any two.
class Loop {
 public:
  class Handler {
   public:
    virtual ~Handler() = default;
    virtual void on_ready(std::uint32_t events) = 0;
  };

  /// No read or write is larger, so none holds the loop for much over 50 µs.
  static constexpr std::size_t kSlice = 256 * kKiB;

  Loop();

  /// False if the kernel has no room for another.
  [[nodiscard]] bool watch(int descriptor, std::uint32_t events, Handler& handler);
  void change(int descriptor, std::uint32_t events, Handler& handler);
  /// Drops the events that were fetched for it. Closing its descriptor does the rest.
  void forget(const Handler& handler);

  /// Handles at most one event, and waits for it until `deadline`.
  void step(Instant deadline);
  [[nodiscard]] bool has_fetched_events() const { return next_ < fetched_; }

  /// For reading into. It holds nothing from one event to the next.
  [[nodiscard]] std::span<char> buffer() { return buffer_; }

 private:
  void fetch(Instant deadline);

  Descriptor epoll_, timer_;
  Instant armed_for_;
  std::array<epoll_event, 128> events_{};
  std::size_t next_ = 0, fetched_ = 0;
  std::vector<char> buffer_;
};

}  // namespace fullwarp::load
