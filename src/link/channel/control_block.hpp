#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "link/channel/futex_event.hpp"

namespace fullwarp::link {

inline constexpr std::size_t kMostReaders = 64;
inline constexpr std::size_t kMostDepth = 65536;

/// A channel's state in shared memory, which starts as zeros. It has no lock: each change takes effect with
/// one atomic store, so a process may die between any two.
///
/// A message has a slot until all readers have released it, in any order. The ring of entries announces
/// messages in order. It is as long as there are slots, so it cannot overrun one that is unread.
class ControlBlock {
 public:
  using Word = std::atomic<std::uint64_t>;
  static_assert(Word::is_always_lock_free);

  struct Signals {
    FutexEvent to_readers, to_publisher;
    alignas(128) Word is_closed;
  };

  /// Most manifests fit, which spares the reader a wait for another core's cache.
  using InlineManifest = std::array<std::byte, 224>;

  struct Announcement {
    std::uint32_t slot, manifest_offset, manifest_bytes;
    std::uint8_t is_inline;
    /// The message's one reader is the only holder of its tensors' memory, and may write to it in place.
    std::uint8_t has_sole_holder;
  };

  struct alignas(128) RingEntry {
    /// The message's sequence number plus one. It is written last.
    Word stamp;
    Announcement announcement;
    InlineManifest manifest;
  };

  struct ReaderState {
    /// The reader has received all earlier messages. This changes often, so it has a cache line of its own.
    alignas(64) Word next_sequence;
    /// The reader has finished with all earlier messages, since it has asked for another.
    Word finished_before;
    /// The thread that last asked, as `this_thread`.
    Word thread;
    /// Zero; or, once the reader has closed, the sequence number that it would have read next, plus one.
    alignas(64) Word stop_stamp;
    /// The reader ended after releasing all that it had received.
    Word has_left;
    /// The reader could not finish with its last message.
    Word has_aborted;
    /// Zero; or, while the reader waits with no timeout, the sequence number that it waits for, plus one.
    Word wait_stamp;
    /// How long one of the reader's other threads may then take to release a message.
    Word wait_limit_ms;
  };

  [[nodiscard]] static std::uint64_t this_thread() { return ::pthread_self(); }

  ControlBlock(std::byte* memory, std::size_t depth) : memory_(memory), depth_(depth) {}

  [[nodiscard]] static std::size_t size_for(std::size_t depth) {
    return ControlBlock(nullptr, depth).releases_at(kMostReaders);
  }
  [[nodiscard]] std::size_t depth() const { return depth_; }

  [[nodiscard]] Signals& signals() const { return at<Signals>(0); }
  [[nodiscard]] ReaderState& reader(std::size_t index) const {
    return at<ReaderState>(sizeof(Signals) + index * sizeof(ReaderState));
  }
  [[nodiscard]] RingEntry& entry(std::uint64_t sequence) const {
    return at<RingEntry>(kEntriesAt + place_of(sequence) * sizeof(RingEntry));
  }

  /// In a work queue: the stamp of the slot's message, until a reader swaps in `claimed_by(id)`.
  [[nodiscard]] Word& claim(std::size_t slot) const { return at<Word>(claims_at() + slot * sizeof(Word)); }
  [[nodiscard]] static constexpr std::uint64_t claimed_by(std::size_t reader) {
    return ~std::uint64_t{reader};
  }

  /// Each reader has a ring of the slots that it has released. A word is `released(count, slot)`.
  [[nodiscard]] Word& release_word(std::size_t reader, std::uint64_t count) const {
    return at<Word>(releases_at(reader) + place_of(count) * sizeof(Word));
  }
  [[nodiscard]] static constexpr std::uint64_t released(std::uint64_t count, std::size_t slot) {
    return (count + 1) * kMostDepth + slot;
  }

 private:
  static constexpr std::size_t kEntriesAt = sizeof(Signals) + kMostReaders * sizeof(ReaderState);

  /// A division is slow, and most depths are powers of two.
  [[nodiscard]] std::size_t place_of(std::uint64_t count) const {
    return (depth_ & (depth_ - 1)) == 0 ? count & (depth_ - 1) : count % depth_;
  }
  [[nodiscard]] std::size_t words_bytes() const { return (depth_ * sizeof(Word) + 63) / 64 * 64; }
  [[nodiscard]] std::size_t claims_at() const { return kEntriesAt + depth_ * sizeof(RingEntry); }
  [[nodiscard]] std::size_t releases_at(std::size_t reader) const {
    return claims_at() + (1 + reader) * words_bytes();
  }

  template <class Field>
  [[nodiscard]] Field& at(std::size_t offset) const {
    return *reinterpret_cast<Field*>(memory_ + offset);
  }

  std::byte* memory_;
  std::size_t depth_;
};

}  // namespace fullwarp::link
