#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "fullwarp/link/channel.hpp"
#include "link/channel/control_block.hpp"

namespace fullwarp::link {

/// The publisher's own record of which reader holds which message. Nothing that a reader writes to the
/// control block can free a message that it does not hold. It has no lock.
class LeaseTable {
 public:
  /// The memory that a message keeps in use.
  struct MessageResources {
    /// The manifest is in one of these two.
    Block manifest;
    ControlBlock::InlineManifest inline_manifest{};
    std::size_t manifest_bytes = 0;
    std::vector<std::shared_ptr<Owner>> owners{};
    /// Some other tensor shows the same memory.
    bool is_aliased = false;
  };

  enum class ReaderExit : std::uint8_t { none, left, died };

  /// Readers that will release nothing while the calling thread waits, as a bit for each reader id.
  struct BlockedReaders {
    std::uint64_t waiting = 0, on_this_thread = 0;
    /// The longest that another thread of a waiting reader may take to release a message after all.
    std::chrono::milliseconds limit{};
    /// A reader is on another thread of this process.
    bool has_local_peer = false;
  };

  LeaseTable(ControlBlock control, Delivery delivery);

  /// Returns an id, or nothing if all are taken. The reader starts at `first_sequence`.
  [[nodiscard]] std::optional<std::size_t> add_reader(int pid);
  [[nodiscard]] std::uint64_t first_sequence() const;
  /// The reader gets no more messages, but may still be using those that it has.
  void stop_serving(std::size_t reader);
  void remove_reader(std::size_t reader);

  /// Frees what readers have released, and calls `notice_stops`.
  void collect();
  /// Stops serving the readers that have closed. This is far cheaper than `collect`.
  void notice_stops();

  [[nodiscard]] std::size_t receiving_readers() const;
  [[nodiscard]] std::size_t in_flight() const { return slots_.size() - free_slots_.size(); }
  [[nodiscard]] std::uint64_t published() const { return published_; }
  [[nodiscard]] bool is_all_received() const;
  [[nodiscard]] bool is_all_finished() const;
  [[nodiscard]] Receipt receipt() const { return receipt_; }
  [[nodiscard]] bool has_free_slot() const { return !free_slots_.empty(); }

  /// How the latest reader to go ended.
  [[nodiscard]] ReaderExit last_exit() const { return last_exit_; }
  /// Whether a queue has a message that no reader has taken.
  [[nodiscard]] bool has_unclaimed() const;
  [[nodiscard]] BlockedReaders blocked_readers() const;
  /// Whether every message in flight needs one of these readers to release it.
  [[nodiscard]] bool is_all_held_by(const BlockedReaders& blocked) const;
  /// Whether some message needs one of these readers to receive it.
  [[nodiscard]] bool is_any_unread_by(std::uint64_t readers) const;

  /// Its resources are empty, and the caller fills them in.
  [[nodiscard]] std::size_t reserve_slot();
  [[nodiscard]] MessageResources& resources_of(std::size_t slot) { return slots_[slot].resources; }
  void announce(std::size_t slot, const std::byte* manifests_base);
  void free_slot(std::size_t slot);

  /// Fills in the readers and the counts.
  void describe(ChannelStatus& status) const;

 private:
  struct MessageSlot {
    MessageResources resources{};
    bool is_reserved = false, is_announced = false, is_abandoned = false, is_missed = false;
    std::uint64_t sequence = 0;
    /// In a broadcast, a bit for each reader that has yet to release it.
    std::uint64_t holders = 0;
  };

  struct AttachedReader {
    int pid = 0;
    std::uint64_t releases = 0;
  };

  [[nodiscard]] static std::uint64_t bit(std::size_t reader) { return std::uint64_t{1} << reader; }
  [[nodiscard]] bool holds(std::size_t reader, std::size_t slot) const;
  [[nodiscard]] bool has_yet_to_receive(std::size_t reader, std::size_t slot) const;
  [[nodiscard]] bool has_finished(std::size_t reader, std::size_t slot) const;
  [[nodiscard]] bool is_unclaimed(std::size_t slot) const;
  /// A bit for each reader that holds it.
  [[nodiscard]] std::uint64_t holders_of(std::size_t slot) const;
  void release(std::size_t reader, std::size_t slot);
  void collect_from(std::size_t reader);
  void abandon_from(std::size_t reader, std::uint64_t sequence);

  ControlBlock control_;
  bool is_queue_;
  std::vector<MessageSlot> slots_;
  std::vector<std::size_t> free_slots_;
  std::array<AttachedReader, kMostReaders> readers_{};
  /// A bit for each reader id. The steady readers have been given every message.
  std::uint64_t attached_ = 0, receiving_ = 0, steady_ = 0;
  ReaderExit last_exit_ = ReaderExit::none;
  Receipt receipt_;
  std::uint64_t published_ = 0, abandoned_ = 0, missed_ = 0;
};

}  // namespace fullwarp::link
