#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "link/channel/borrowed_buffer.hpp"
#include "link/channel/lease_table.hpp"
#include "link/deadline.hpp"

// A stall is a publisher's wait that nothing would end.
namespace fullwarp::link {

enum class Awaited : std::uint8_t { readers, pool_room, reader_and_slot, receipt, release };

struct Stall {
  enum class Cause : std::uint8_t {
    no_reader_yet,
    readers_died,
    readers_left,
    held_by_readers,
    held_by_publisher,
    read_by_this_thread,
  };

  Cause cause;
  std::chrono::milliseconds limit;
  /// These change with any progress, which restarts the timer.
  std::uint64_t published = 0, in_flight = 0;

  friend bool operator==(const Stall&, const Stall&) = default;
};

/// Empty if the calling thread's wait may yet end by itself. `threads` is from `count_threads`.
[[nodiscard]] std::optional<Stall> find_stall(Awaited awaited, const LeaseTable& leases,
                                              BorrowedBuffers::Borrowers borrowers, std::size_t threads);

/// Throws the stall's error. `failure` says what was waited for.
[[noreturn]] void refuse_stall(const Stall& stall, Awaited awaited, const std::string& failure);

/// Times one wait's stall.
class StallTimer {
 public:
  /// Whether this same stall has now lasted for its limit.
  [[nodiscard]] bool has_run_out(const std::optional<Stall>& stall) {
    if (stall != last_) since_ = Clock::now();
    last_ = stall;
    return stall && Clock::now() - since_ >= stall->limit;
  }

 private:
  std::optional<Stall> last_;
  Deadline since_;
};

}  // namespace fullwarp::link
