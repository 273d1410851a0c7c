#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "jobs/agent/shared/decision.hpp"
#include "jobs/agent/shared/kernel_book.hpp"

namespace fullwarp::jobs {

/// The memory that the runner shares with the agents on one device: a seat for each job, and the kernels'
/// profiles. It has no lock, and what anyone says on it expires, so that no one's death can hold up another.
/// Times are on CLOCK_MONOTONIC.
/// The processes of one job share its seat.
class Board {
 public:
  static constexpr int kSeats = 64;

  /// The runner's. Throws `Error`.
  explicit Board(std::vector<KernelProfile> book);
  /// An agent's view of the one at that `address`. Throws `Error` if it is gone.
  explicit Board(const std::string& address);
  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;
  ~Board();

  [[nodiscard]] std::string address() const;
  [[nodiscard]] std::span<const KernelProfile> book() const;

  // The runner's side.
  void seat_job(int seat, bool is_latency);
  void set_chain(int seat, double seconds);
  /// An agent does it too, when its process exits.
  void vacate(int seat);
  /// The batch has more than one job left.
  void expect_company(std::int64_t now_ns);

  // An agent's side.
  void say_alive(int seat, std::int64_t now_ns);
  void say_appetite(int seat, double appetite, std::int64_t now_ns);
  [[nodiscard]] Claim claim_at(int seat, std::int64_t now_ns) const;
  /// Those of the other live jobs.
  void read_neighbours(int own_seat, std::int64_t now_ns, std::vector<Claim>& claims) const;
  [[nodiscard]] bool expects_company(std::int64_t now_ns) const;

 private:
  struct Layout;

  void map(std::size_t bytes);

  Descriptor file_;
  Layout* layout_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace fullwarp::jobs
