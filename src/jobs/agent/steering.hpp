#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "jobs/agent/kernel_table.hpp"
#include "jobs/agent/router.hpp"
#include "jobs/agent/shared/board.hpp"

namespace fullwarp::jobs::agent {

/// A process's place on the board, and what it decides there for each launch. It does no locking.
class Steering {
 public:
  /// `seat` is the value of `kSeatVariable`. Throws `Error`.
  explicit Steering(const std::string& seat);

  [[nodiscard]] const std::string& device() const { return device_; }
  [[nodiscard]] std::span<const KernelProfile> book() const { return board_.book(); }

  /// Empty if the router has nothing to do. `kernel` may be null.
  [[nodiscard]] std::optional<Router::Order> decide(const Launch& launch, const SeenKernel* kernel,
                                                    std::int64_t now_ns);
  void say_alive(std::int64_t now_ns) { board_.say_alive(seat_, now_ns); }
  /// A latency job keeps its seat, for its next process.
  void leave() {
    if (!board_.claim_at(seat_, 0).is_latency) board_.vacate(seat_);
  }

  void report(const KernelTable& table, SteeringReport& report) const;

 private:
  struct Words {
    int seat = 0;
    bool may_move = false;
    std::string device, address;
  };

  explicit Steering(const Words& words);
  [[nodiscard]] static Words parse(const std::string& seat);
  void tell_habit(const Slice& cost, std::int64_t now_ns);

  int seat_;
  bool may_move_;
  std::string device_;
  Board board_;
  Habit habit_;
  bool said_it_wants_room_ = false;
  std::int64_t said_at_ns_ = 0;
  std::vector<Claim> neighbours_;
  /// By `LaunchKind`.
  std::array<std::int64_t, 5> launches_{};
};

}  // namespace fullwarp::jobs::agent
