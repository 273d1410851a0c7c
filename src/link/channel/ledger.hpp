#pragma once

#include <array>
#include <chrono>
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
    /// Some other tensor shows the same memory.
    bool is_aliased = false;
  };

  enum class Departure : std::uint8_t { none, left, died };

  /// Readers that will release nothing while the calling thread waits, as a bit for each seat.
  struct Blocked {
    std::uint64_t waiting = 0, on_this_thread = 0;
    /// The longest that another thread of a waiting reader may take to prove that wrong.
    std::chrono::milliseconds limit{};
    /// A reader is on another thread of this process.
    bool has_local_peer = false;
  };

  Ledger(Board board, Delivery delivery);

  /// Empty if all are taken. The reader starts at `first_sequence`.
  [[nodiscard]] std::optional<std::size_t> seat_reader(int pid);
  [[nodiscard]] std::uint64_t first_sequence() const;
  /// It gets no more messages, but may still be using those that it has.
  void stop_serving(std::size_t seat);
  void unseat(std::size_t seat);

  /// Takes note of what readers have released, and of those that have stopped.
  void collect();
  /// Only the latter, which costs next to nothing.
  void notice_stops();

  [[nodiscard]] std::size_t receiving_readers() const;
  [[nodiscard]] std::size_t in_flight() const { return slots_.size() - free_slots_.size(); }
  [[nodiscard]] std::uint64_t published() const { return published_; }
  [[nodiscard]] bool is_all_received() const;
  [[nodiscard]] bool is_all_finished() const;
  [[nodiscard]] Receipt receipt() const { return receipt_; }
  [[nodiscard]] bool has_free_slot() const { return !free_slots_.empty(); }

  /// How the reader went that went last.
  [[nodiscard]] Departure last_departure() const { return last_departure_; }
  /// Whether a queue has a message that no reader has taken.
  [[nodiscard]] bool has_unclaimed() const;
  [[nodiscard]] Blocked blocked_readers() const;
  /// Whether every message in flight needs one of them to release it.
  [[nodiscard]] bool is_all_held_by(const Blocked& blocked) const;
  /// Whether some message needs one of these seats to receive it.
  [[nodiscard]] bool is_any_unread_by(std::uint64_t seats) const;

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
  [[nodiscard]] bool has_finished(std::size_t seat, std::size_t slot) const;
  [[nodiscard]] bool is_unclaimed(std::size_t slot) const;
  /// A bit for each seat that holds it.
  [[nodiscard]] std::uint64_t holders_of(std::size_t slot) const;
  void release(std::size_t seat, std::size_t slot);
  void collect_from(std::size_t seat);
  void abandon_from(std::size_t seat, std::uint64_t sequence);

  Board board_;
  bool is_queue_;
  std::vector<Slot> slots_;
  std::vector<std::size_t> free_slots_;
  std::array<Guest, kMostReaders> guests_{};
  /// A bit for each seat. The steady ones have been given every message.
  std::uint64_t seated_ = 0, receiving_ = 0, steady_ = 0;
  Departure last_departure_ = Departure::none;
  Receipt receipt_;
  std::uint64_t published_ = 0, abandoned_ = 0, missed_ = 0;
};

}  // namespace fullwarp::link
