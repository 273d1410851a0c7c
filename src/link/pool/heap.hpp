#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "link/pool/arena.hpp"
#include "link/pool/backing.hpp"

namespace fullwarp::link {

/// `fast_path` takes only memory that is free at once: it neither waits for streams nor grows.
enum class Effort : std::uint8_t { fast_path, full };

/// A pool's policy: which memory a stream may have, and when to grow. It has no lock.
///
/// A block that is freed stays with its stream, which can have it again at no cost. When a stream
/// finds no room, the heap marks all the device's work, and any stream may have those blocks after that mark.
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

  /// Explains the last `take` that failed.
  [[nodiscard]] std::string why_no_room(std::size_t bytes) const;

  [[nodiscard]] std::byte* address_of(Arena::Node node) const { return base_ + arena_.offset_of(node); }
  [[nodiscard]] const Backing& backing() const { return *backing_; }
  [[nodiscard]] const std::vector<std::size_t>& chunk_sizes() const { return chunk_sizes_; }
  [[nodiscard]] const PoolStatistics& statistics() const { return statistics_; }

 private:
  struct StreamCache {
    Stream stream;
    Arena::List list;
    bool is_behind_mark;
    /// The block that was freed last. It is not yet merged, since the same size is usually wanted next.
    Arena::Node last_freed = Arena::kNone;
  };

  [[nodiscard]] StreamCache* find_cache(Stream stream);
  [[nodiscard]] StreamCache* open_cache(Stream stream);
  [[nodiscard]] Arena::Node take_common(std::size_t bytes);
  [[nodiscard]] Arena::Node take_own(StreamCache& cache, std::size_t bytes);
  void merge_last_freed(StreamCache& cache);
  void reclaim_stream_blocks();
  [[nodiscard]] bool grow_for(std::size_t bytes);
  [[nodiscard]] bool add_chunk(std::size_t bytes);

  std::unique_ptr<Backing> backing_;
  std::unique_ptr<StreamOrder> order_;
  std::byte* base_;
  /// The host may write to a block as soon as it is allocated.
  bool is_on_host_;
  Arena arena_;
  /// Freed blocks that several streams used, or whose stream has no cache.
  Arena::List multi_stream_;
  std::vector<StreamCache> caches_;
  std::vector<std::size_t> chunk_sizes_;
  bool has_mark_ = false;
  std::string grow_error_;
  PoolStatistics statistics_;
};

}  // namespace fullwarp::link
