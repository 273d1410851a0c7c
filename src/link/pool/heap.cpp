#include "link/pool/heap.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/units.hpp"

namespace fullwarp::link {
namespace {

/// `cudaStreamPerThread`, which is another stream in each thread.
bool is_per_thread(Stream stream) { return reinterpret_cast<std::uintptr_t>(stream) == 2; }

}  // namespace

Heap::Heap(const PoolOptions& options, std::unique_ptr<Backing> backing, std::unique_ptr<StreamOrder> order)
    : backing_(std::move(backing)),
      order_(std::move(order)),
      base_(backing_->base()),
      is_on_host_(!options.device.is_cuda()),
      multi_stream_(arena_.add_list()) {
  statistics_.max_bytes = round_up(options.max_bytes, backing_->granularity());
  if (options.initial_bytes > 0 && !add_chunk(round_up(options.initial_bytes, backing_->granularity())))
    throw OutOfMemory(
        fmt::format("cannot make a pool of {}: {}", format_bytes(options.initial_bytes), grow_error_));
}

Heap::StreamCache* Heap::find_cache(Stream stream) {
  const auto found = std::ranges::find(caches_, stream, &StreamCache::stream);
  return found == caches_.end() ? nullptr : &*found;
}

Heap::StreamCache* Heap::open_cache(Stream stream) {
  if (StreamCache* cache = find_cache(stream)) return cache;
  if (is_on_host_ || is_per_thread(stream)) return nullptr;
  // We are not told when a stream is destroyed. So the count is capped, and an empty cache is reassigned.
  constexpr std::size_t kMostCaches = 32;
  if (caches_.size() < kMostCaches)
    return &caches_.emplace_back(StreamCache{stream, arena_.add_list(), false});
  const auto idle = std::ranges::find_if(caches_, [&](const StreamCache& cache) {
    return arena_.is_empty(cache.list) && cache.last_freed == Arena::kNone;
  });
  return idle == caches_.end() ? nullptr : &(*idle = {stream, idle->list, false});
}

Arena::Node Heap::take(std::size_t bytes, Stream stream, Effort effort) {
  if (order_ && order_->is_capturing(stream))
    throw Unsupported(
        "a pool cannot allocate on a stream that is being captured: the graph would use the block after it "
        "was freed. Allocate before the capture");
  if (bytes > statistics_.max_bytes) return Arena::kNone;
  bytes = round_up(std::max<std::size_t>(bytes, 1), Arena::kUnit);
  StreamCache* cache = open_cache(stream);
  Arena::Node node = cache != nullptr ? take_own(*cache, bytes) : Arena::kNone;
  if (node == Arena::kNone) {
    node = effort == Effort::full ? take_common(bytes) : arena_.take(Arena::kCommon, bytes);
    if (node == Arena::kNone) return node;
    try {
      if (has_mark_ && (cache == nullptr || !cache->is_behind_mark)) order_->hold_back_until_mark(stream);
    } catch (...) {
      arena_.give(node, Arena::kCommon);
      throw;
    }
    if (cache != nullptr) cache->is_behind_mark = true;
  }
  statistics_.used_bytes += bytes;
  statistics_.peak_used_bytes = std::max(statistics_.peak_used_bytes, statistics_.used_bytes);
  ++statistics_.blocks;
  ++statistics_.allocations;
  return node;
}

void Heap::merge_last_freed(StreamCache& cache) {
  if (cache.last_freed != Arena::kNone)
    arena_.give(std::exchange(cache.last_freed, Arena::kNone), cache.list);
}

Arena::Node Heap::take_own(StreamCache& cache, std::size_t bytes) {
  if (cache.last_freed != Arena::kNone && arena_.size_of(cache.last_freed) == bytes)
    return std::exchange(cache.last_freed, Arena::kNone);
  merge_last_freed(cache);
  return arena_.take(cache.list, bytes);
}

Arena::Node Heap::take_common(std::size_t bytes) {
  Arena::Node node = arena_.take(Arena::kCommon, bytes);
  if (node != Arena::kNone) return node;
  reclaim_stream_blocks();
  node = arena_.take_any_fit(Arena::kCommon, bytes);
  return node == Arena::kNone && grow_for(bytes) ? arena_.take_any_fit(Arena::kCommon, bytes) : node;
}

void Heap::give(Arena::Node node, Stream stream, bool is_on_one_stream) noexcept {
  statistics_.used_bytes -= arena_.size_of(node);
  --statistics_.blocks;
  if (StreamCache* cache = is_on_one_stream ? find_cache(stream) : nullptr) {
    merge_last_freed(*cache);
    cache->last_freed = node;
  } else {
    arena_.give(node, order_ ? multi_stream_ : Arena::kCommon);
  }
}

void Heap::reclaim_stream_blocks() {
  for (StreamCache& cache : caches_) merge_last_freed(cache);
  if (arena_.is_empty(multi_stream_) &&
      std::ranges::all_of(caches_, [&](const StreamCache& cache) { return arena_.is_empty(cache.list); }))
    return;
  order_->mark();
  if (is_on_host_) order_->wait_for_mark();
  has_mark_ = !is_on_host_;
  arena_.move_to_common(multi_stream_);
  for (StreamCache& cache : caches_) {
    arena_.move_to_common(cache.list);
    cache.is_behind_mark = false;
  }
}

bool Heap::grow_for(std::size_t bytes) {
  grow_error_.clear();
  const auto room = [&] { return statistics_.max_bytes - arena_.size(); };
  const std::size_t needed =
      round_up(bytes - (backing_->joins_chunks() ? arena_.free_at_end() : 0), backing_->granularity());
  // Where blocks cannot span chunks, free chunks are dropped to make room for a larger one.
  if (needed > room() && !backing_->joins_chunks()) trim();
  if (needed > room()) return false;
  // The pool doubles while it is small, so that there are few chunks.
  const std::size_t step = std::max({256 * kKiB, std::min(arena_.size(), kGiB), arena_.size() / 4});
  const std::size_t ample = std::clamp(round_up(step, backing_->granularity()), needed, room());
  return add_chunk(ample) || (needed < ample && add_chunk(needed));
}

bool Heap::add_chunk(std::size_t bytes) {
  try {
    backing_->add_chunk(arena_.size(), bytes);
  } catch (const OutOfMemory& error) {
    grow_error_ = error.what();
    return false;
  }
  arena_.extend(bytes, backing_->joins_chunks());
  chunk_sizes_.push_back(bytes);
  statistics_.reserved_bytes = arena_.size();
  return true;
}

std::size_t Heap::trim() {
  reclaim_stream_blocks();
  if (has_mark_) order_->wait_for_mark();
  const std::size_t before = arena_.size();
  while (!chunk_sizes_.empty() && chunk_sizes_.back() <= arena_.free_at_end()) {
    backing_->drop_last_chunk(arena_.size() - chunk_sizes_.back(), chunk_sizes_.back());
    arena_.shrink(chunk_sizes_.back());
    chunk_sizes_.pop_back();
    statistics_.reserved_bytes = arena_.size();
  }
  return before - arena_.size();
}

void Heap::raise_limit(std::size_t bytes) {
  statistics_.max_bytes = std::max(statistics_.max_bytes, round_up(bytes, backing_->granularity()));
}

std::string Heap::why_no_room(std::size_t bytes) const {
  const std::string size = format_bytes(bytes);
  const std::string most = format_bytes(statistics_.max_bytes);
  if (bytes > statistics_.max_bytes) return fmt::format("{} is more than the pool's limit of {}", size, most);
  if (!grow_error_.empty()) return fmt::format("the pool cannot grow for {}: {}", size, grow_error_);
  return fmt::format("the pool has no room for {}{}: {} of {} are in use, in {} blocks", size,
                     bytes <= statistics_.max_bytes - statistics_.used_bytes ? " in one piece" : "",
                     format_bytes(statistics_.used_bytes), most, statistics_.blocks);
}

}  // namespace fullwarp::link
