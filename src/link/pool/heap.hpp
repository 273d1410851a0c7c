#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "link/pool/arena.hpp"
#include "link/pool/backing.hpp"

namespace fullwarp::link {

/// `slight` takes only what lies ready: it neither waits for streams nor grows.
enum class Effort : std::uint8_t { slight, full };

/// A pool's policy: which memory a stream may have, and when to grow. It has no lock.
///
/// A block that is freed stays with its stream, which can have it again at no cost. Only when some stream
/// finds no room is the device's work marked, and all such blocks made common behind that mark.
class Heap {
 public:
  /// `order` may be null.
  Heap(const PoolOptions& options, std::unique_ptr<Backing> backing, std::unique_ptr<StreamOrder> order);

  /// `Arena::kNone` if there is no room. Throws `Unsupported` for a stream that is being captured.
  [[nodiscard]] Arena::Node take(std::size_t bytes, Stream stream, Effort effort = Effort::full);
  void give(Arena::Node node, Stream stream, bool is_on_one_stream) noexcept;
  std::size_t trim();
  /// The backing must have addresses for so much. It never lowers the limit.
  void raise_limit(std::size_t bytes);

  /// For the last `take` that found none.
  [[nodiscard]] std::string why_no_room(std::size_t bytes) const;

  [[nodiscard]] std::byte* address_of(Arena::Node node) const { return base_ + arena_.offset_of(node); }
  [[nodiscard]] const Backing& backing() const { return *backing_; }
  [[nodiscard]] const std::vector<std::size_t>& chunk_sizes() const { return chunk_sizes_; }
  [[nodiscard]] const PoolStatistics& statistics() const { return statistics_; }

 private:
  struct Lane {
    Stream stream;
    Arena::List list;
    bool is_behind_mark;
    /// The block that was freed last. It is not yet merged, since the same size is usually wanted next.
    Arena::Node spare = Arena::kNone;
  };

  [[nodiscard]] Lane* find_lane(Stream stream);
  [[nodiscard]] Lane* open_lane(Stream stream);
  [[nodiscard]] Arena::Node take_common(std::size_t bytes);
  [[nodiscard]] Arena::Node take_own(Lane& lane, std::size_t bytes);
  void merge_spare(Lane& lane);
  void make_common();
  [[nodiscard]] bool grow_for(std::size_t bytes);
  [[nodiscard]] bool add_chunk(std::size_t bytes);

  std::unique_ptr<Backing> backing_;
  std::unique_ptr<StreamOrder> order_;
  std::byte* base_;
  /// The host may write to such memory as soon as it has it.
  bool is_on_host_;
  Arena arena_;
  /// For blocks that no one stream can have again.
  Arena::List unsorted_;
  std::vector<Lane> lanes_;
  std::vector<std::size_t> chunk_sizes_;
  bool has_mark_ = false;
  std::string refusal_;
  PoolStatistics statistics_;
};

}  // namespace fullwarp::link
