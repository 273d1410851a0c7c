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
      unsorted_(arena_.add_list()) {
  statistics_.max_bytes = round_up(options.max_bytes, backing_->granularity());
  if (options.initial_bytes > 0 && !add_chunk(round_up(options.initial_bytes, backing_->granularity())))
    throw OutOfMemory(
        fmt::format("cannot make a pool of {}: {}", format_bytes(options.initial_bytes), refusal_));
}

Heap::Lane* Heap::find_lane(Stream stream) {
  const auto found = std::ranges::find(lanes_, stream, &Lane::stream);
  return found == lanes_.end() ? nullptr : &*found;
}

Heap::Lane* Heap::open_lane(Stream stream) {
  if (Lane* lane = find_lane(stream)) return lane;
  if (is_on_host_ || is_per_thread(stream)) return nullptr;
  // Streams come and go, and we are not told. So the search stays short, and an empty lane is given away.
  constexpr std::size_t kMostLanes = 32;
  if (lanes_.size() < kMostLanes) return &lanes_.emplace_back(Lane{stream, arena_.add_list(), false});
  const auto idle = std::ranges::find_if(
      lanes_, [&](const Lane& lane) { return arena_.is_empty(lane.list) && lane.spare == Arena::kNone; });
  return idle == lanes_.end() ? nullptr : &(*idle = {stream, idle->list, false});
}

Arena::Node Heap::take(std::size_t bytes, Stream stream, Effort effort) {
  if (order_ && order_->is_capturing(stream))
    throw Unsupported(
        "a pool cannot allocate on a stream that is being captured: the graph would use the block after it "
        "was freed. Allocate before the capture");
  if (bytes > statistics_.max_bytes) return Arena::kNone;
  bytes = round_up(std::max<std::size_t>(bytes, 1), Arena::kUnit);
  Lane* lane = open_lane(stream);
  Arena::Node node = lane != nullptr ? take_own(*lane, bytes) : Arena::kNone;
  if (node == Arena::kNone) {
    node = effort == Effort::full ? take_common(bytes) : arena_.take(Arena::kCommon, bytes);
    if (node == Arena::kNone) return node;
    try {
      if (has_mark_ && (lane == nullptr || !lane->is_behind_mark)) order_->hold_back_until_mark(stream);
    } catch (...) {
      arena_.give(node, Arena::kCommon);
      throw;
    }
    if (lane != nullptr) lane->is_behind_mark = true;
  }
  statistics_.used_bytes += bytes;
  statistics_.peak_used_bytes = std::max(statistics_.peak_used_bytes, statistics_.used_bytes);
  ++statistics_.blocks;
  ++statistics_.allocations;
  return node;
}

void Heap::merge_spare(Lane& lane) {
  if (lane.spare != Arena::kNone) arena_.give(std::exchange(lane.spare, Arena::kNone), lane.list);
}

Arena::Node Heap::take_own(Lane& lane, std::size_t bytes) {
  if (lane.spare != Arena::kNone && arena_.size_of(lane.spare) == bytes)
    return std::exchange(lane.spare, Arena::kNone);
  merge_spare(lane);
  return arena_.take(lane.list, bytes);
}

Arena::Node Heap::take_common(std::size_t bytes) {
  Arena::Node node = arena_.take(Arena::kCommon, bytes);
  if (node != Arena::kNone) return node;
  make_common();
  node = arena_.take_thoroughly(Arena::kCommon, bytes);
  return node == Arena::kNone && grow_for(bytes) ? arena_.take_thoroughly(Arena::kCommon, bytes) : node;
}

void Heap::give(Arena::Node node, Stream stream, bool is_on_one_stream) noexcept {
  statistics_.used_bytes -= arena_.size_of(node);
  --statistics_.blocks;
  if (Lane* lane = is_on_one_stream ? find_lane(stream) : nullptr) {
    merge_spare(*lane);
    lane->spare = node;
  } else {
    arena_.give(node, order_ ? unsorted_ : Arena::kCommon);
  }
}

void Heap::make_common() {
  for (Lane& lane : lanes_) merge_spare(lane);
  if (arena_.is_empty(unsorted_) &&
      std::ranges::all_of(lanes_, [&](const Lane& lane) { return arena_.is_empty(lane.list); }))
    return;
  order_->mark();
  if (is_on_host_) order_->wait_for_mark();
  has_mark_ = !is_on_host_;
  arena_.move_to_common(unsorted_);
  for (Lane& lane : lanes_) {
    arena_.move_to_common(lane.list);
    lane.is_behind_mark = false;
  }
}

bool Heap::grow_for(std::size_t bytes) {
  refusal_.clear();
  const auto room = [&] { return statistics_.max_bytes - arena_.size(); };
  const std::size_t needed =
      round_up(bytes - (backing_->joins_chunks() ? arena_.free_at_end() : 0), backing_->granularity());
  // Chunks that do not join make way for one that is large enough.
  if (needed > room() && !backing_->joins_chunks()) trim();
  if (needed > room()) return false;
  // It doubles while it is small, so that there are few chunks.
  const std::size_t step = std::max({256 * kKiB, std::min(arena_.size(), kGiB), arena_.size() / 4});
  const std::size_t ample = std::clamp(round_up(step, backing_->granularity()), needed, room());
  return add_chunk(ample) || (needed < ample && add_chunk(needed));
}

bool Heap::add_chunk(std::size_t bytes) {
  try {
    backing_->add_chunk(arena_.size(), bytes);
  } catch (const OutOfMemory& error) {
    refusal_ = error.what();
    return false;
  }
  arena_.extend(bytes, backing_->joins_chunks());
  chunk_sizes_.push_back(bytes);
  statistics_.reserved_bytes = arena_.size();
  return true;
}

std::size_t Heap::trim() {
  make_common();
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
  if (!refusal_.empty()) return fmt::format("the pool cannot grow for {}: {}", size, refusal_);
  return fmt::format("the pool has no room for {}{}: {} of {} are in use, in {} blocks", size,
                     bytes <= statistics_.max_bytes - statistics_.used_bytes ? " in one piece" : "",
                     format_bytes(statistics_.used_bytes), most, statistics_.blocks);
}

}  // namespace fullwarp::link
