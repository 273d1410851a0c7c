#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "fullwarp/link/channel.hpp"
#include "link/channel/board.hpp"

namespace fullwarp::link {

/// The publisher's own account of who holds which message. Nothing that a reader writes on the board can
/// free a message that it does not hold. It has no lock.
class Ledger {
 public:
  /// What a message keeps from being used again.
  struct Goods {
    Block note;
    std::vector<std::shared_ptr<Owner>> owners{};
  };

  Ledger(Board board, Delivery delivery);

  /// Empty if all are taken. The reader starts at `first_sequence`.
  [[nodiscard]] std::optional<std::size_t> seat_reader(int pid);
  [[nodiscard]] std::uint64_t first_sequence() const;
  /// It gets no more messages, but may still be using those that it has.
  void stop_serving(std::size_t seat) { receiving_ &= ~bit(seat); }
  void unseat(std::size_t seat);

  /// Takes note of what readers have released, and of those that have stopped.
  void collect();
  /// Only the latter, which costs next to nothing.
  void notice_stops();

  [[nodiscard]] std::size_t receiving_readers() const;
  [[nodiscard]] std::size_t in_flight() const { return slots_.size() - free_slots_.size(); }
  [[nodiscard]] bool is_all_received() const;
  [[nodiscard]] bool has_free_slot() const { return !free_slots_.empty(); }

  [[nodiscard]] std::size_t reserve_slot(Goods goods);
  void announce(std::size_t slot, const std::byte* notes_base);
  void free_slot(std::size_t slot);

  /// Fills in the readers and the counts.
  void describe(ChannelStatus& status) const;

 private:
  struct Slot {
    Goods goods{};
    bool is_announced = false, is_abandoned = false, is_missed = false;
    std::uint64_t sequence = 0;
    /// In a broadcast, a bit for each seat that has yet to release it.
    std::uint64_t holders = 0;
  };

  struct Guest {
    int pid = 0;
    std::uint64_t returns = 0;
  };

  [[nodiscard]] static std::uint64_t bit(std::size_t seat) { return std::uint64_t{1} << seat; }
  [[nodiscard]] bool holds(std::size_t seat, std::size_t slot) const;
  [[nodiscard]] bool has_yet_to_receive(std::size_t seat, std::size_t slot) const;
  void release(std::size_t seat, std::size_t slot);
  void collect_from(std::size_t seat);
  void abandon_from(std::size_t seat, std::uint64_t sequence);

  Board board_;
  bool is_queue_;
  std::vector<Slot> slots_;
  std::vector<std::size_t> free_slots_;
  std::array<Guest, kMostReaders> guests_{};
  std::uint64_t seated_ = 0, receiving_ = 0;
  std::uint64_t published_ = 0, abandoned_ = 0, missed_ = 0;
};

}  // namespace fullwarp::link
