#pragma once

#include <pthread.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "link/channel/doorbell.hpp"

namespace fullwarp::link {

inline constexpr std::size_t kMostReaders = 64;
inline constexpr std::size_t kMostDepth = 65536;

/// A channel's state in shared memory, which starts as zeros. It has no lock: each change is one atomic
/// store, so a process may die between any two.
///
/// A message has a slot until all have released it, in any order. The ring of entries announces messages in
/// order. It is as long as there are slots, so it cannot overrun one that is unread.
class Board {
 public:
  using Word = std::atomic<std::uint64_t>;
  static_assert(Word::is_always_lock_free);

  struct Header {
    Doorbell to_readers, to_publisher;
    alignas(128) Word is_closed;
  };

  struct alignas(64) Entry {
    /// The message's sequence number plus one. It is written last.
    Word stamp;
    Word slot, note_offset, note_bytes;
    /// Its one reader is the only holder of its tensors' memory, and may write to it in place.
    Word has_sole_holder;
  };

  struct Seat {
    /// All before it have been received. It changes often, so it has a cache line of its own.
    alignas(64) Word next_sequence;
    /// Its reader has asked for another message since it received those before this.
    Word finished_before;
    /// The thread that last asked, as `this_thread`.
    Word thread;
    /// Zero; or, once its reader takes no more, the sequence number that it would have read next, plus one.
    alignas(64) Word stop_stamp;
    /// It released all that it had received.
    Word has_left;
    /// It could not finish with its last message.
    Word has_aborted;
    /// Zero; or, while its reader waits with no timeout, the sequence number that it waits for, plus one.
    Word wait_stamp;
    /// How long one of its other threads may then take to release a message.
    Word wait_limit_ms;
  };

  [[nodiscard]] static std::uint64_t this_thread() { return ::pthread_self(); }

  Board(std::byte* memory, std::size_t depth) : memory_(memory), depth_(depth) {}

  [[nodiscard]] static std::size_t size_for(std::size_t depth) {
    return Board(nullptr, depth).returns_at(kMostReaders);
  }
  [[nodiscard]] std::size_t depth() const { return depth_; }

  [[nodiscard]] Header& header() const { return at<Header>(0); }
  [[nodiscard]] Seat& seat(std::size_t index) const {
    return at<Seat>(sizeof(Header) + index * sizeof(Seat));
  }
  [[nodiscard]] Entry& entry(std::uint64_t sequence) const {
    return at<Entry>(kEntriesAt + sequence % depth_ * sizeof(Entry));
  }

  /// In a work queue: the stamp of the slot's message, until a reader swaps in `claimed_by` its seat.
  [[nodiscard]] Word& claim(std::size_t slot) const { return at<Word>(claims_at() + slot * sizeof(Word)); }
  [[nodiscard]] static constexpr std::uint64_t claimed_by(std::size_t seat) { return ~std::uint64_t{seat}; }

  /// Each seat has a ring of the slots that it has released. A word is `returned(count, slot)`.
  [[nodiscard]] Word& return_word(std::size_t seat, std::uint64_t count) const {
    return at<Word>(returns_at(seat) + count % depth_ * sizeof(Word));
  }
  [[nodiscard]] static constexpr std::uint64_t returned(std::uint64_t count, std::size_t slot) {
    return (count + 1) * kMostDepth + slot;
  }

 private:
  static constexpr std::size_t kEntriesAt = sizeof(Header) + kMostReaders * sizeof(Seat);

  [[nodiscard]] std::size_t words_bytes() const { return (depth_ * sizeof(Word) + 63) / 64 * 64; }
  [[nodiscard]] std::size_t claims_at() const { return kEntriesAt + depth_ * sizeof(Entry); }
  [[nodiscard]] std::size_t returns_at(std::size_t seat) const {
    return claims_at() + (1 + seat) * words_bytes();
  }

  template <class Part>
  [[nodiscard]] Part& at(std::size_t offset) const {
    return *reinterpret_cast<Part*>(memory_ + offset);
  }

  std::byte* memory_;
  std::size_t depth_;
};

}  // namespace fullwarp::link
