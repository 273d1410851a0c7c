#include "link/channel/borrowed_buffer.hpp"

#include <algorithm>
#include <cstring>

#include "tensor/layout.hpp"

namespace fullwarp::link {
namespace {

struct RangeHold final : Owner {
  explicit RangeHold(std::shared_ptr<BlockOwner> whole) : block(std::move(whole)) {}
  std::shared_ptr<BlockOwner> block;
};

}  // namespace

BorrowedBuffer::BorrowedBuffer(std::shared_ptr<BlockOwner> block)
    : block_(std::move(block)), data_(block_data()) {}

void BorrowedBuffer::map_block(std::shared_ptr<const Descriptor> pool_file, const std::byte* pool_base) {
  FileView& view = view_.emplace(std::move(pool_file), static_cast<std::size_t>(block_data() - pool_base),
                                 size(), FileView::Writes::to_file);
  view.prefault();
  data_ = view.data();
}

void BorrowedBuffer::stage_on_host() {
  host_staging_ = allocate_aligned(size());
  data_ = host_staging_.get();
}

void BorrowedBuffer::stage_on_gpu(std::shared_ptr<BlockOwner> staging) {
  gpu_staging_ = std::move(staging);
  data_ = static_cast<std::byte*>(gpu_staging_->block().data());
}

bool BorrowedBuffer::has_been_placed() {
  const std::scoped_lock lock(mutex_);
  return !ranges_.empty();
}

bool BorrowedBuffer::hold(std::size_t begin, std::size_t end, PoolPlacement& placement, bool& was_held) {
  auto next = ranges_.upper_bound(begin);
  if (next != ranges_.begin() && std::prev(next)->second.end > begin) --next;
  for (; next != ranges_.end() && next->first < end; next = ranges_.erase(next)) {
    std::shared_ptr<Owner> earlier = next->second.hold.lock();
    if (!earlier) continue;
    // On the CPU no reader writes to a borrowed block, so values that have not changed can be sent again.
    was_held = !gpu_staging_ && next->first <= begin && end <= next->second.end &&
               std::memcmp(data_ + begin, block_data() + begin, end - begin) == 0;
    if (was_held) {
      placement.owners.push_back(std::move(earlier));
    } else {
      placement.blocking_holds.emplace_back(earlier);
    }
    return was_held;
  }
  ranges_[begin] = {end, placement.owners.emplace_back(std::make_shared<RangeHold>(block_))};
  return true;
}

void BorrowedBuffer::place(std::span<Tensor* const> tensors, Stream stream, PoolPlacement& placement) {
  if (data_ == block_data()) {
    placement.owners.push_back(block_);
    return;
  }
  const std::scoped_lock lock(mutex_);
  const bool is_block_current = view_ && view_->stop_writing_to_file();
  placement.is_aliased = placement.is_aliased || view_;
  block_->used_on(stream);
  used_on(stream);
  const auto begin_of = [&](const Tensor* tensor) {
    return static_cast<std::size_t>(static_cast<std::byte*>(tensor->data) - data_);
  };
  while (!tensors.empty()) {
    // Tensors that overlap go as one part.
    const std::size_t begin = begin_of(tensors[0]);
    std::size_t end = begin + 1;
    std::size_t count = 0;
    for (; count < tensors.size() && begin_of(tensors[count]) < end; ++count)
      end = std::max(
          end, begin_of(tensors[count]) + static_cast<std::size_t>(byte_range(tensors[count]->view()).high));
    const std::span<Tensor* const> part = tensors.first(count);
    tensors = tensors.subspan(count);

    bool was_held = false;
    if (!hold(begin, end, placement, was_held)) {
      placement.to_copy.insert(placement.to_copy.end(), part.begin(), part.end());
      continue;
    }
    if (!is_block_current && !was_held) {
      const Device device = part[0]->device;
      copy_dense({data_ + begin, DType::uint8, device, {static_cast<std::int64_t>(end - begin)}},
                 block_data() + begin, device, stream);
    }
    placement.is_aliased = placement.is_aliased || count > 1;
    for (Tensor* tensor : part) tensor->data = block_data() + begin_of(tensor);
  }
}

void BorrowedBuffers::add(const std::shared_ptr<BorrowedBuffer>& buffer) {
  const std::byte* start = buffer->data();
  // Earlier buffers at these addresses have been freed.
  by_start_.erase(by_start_.upper_bound(start),
                  by_start_.upper_bound(start + std::max<std::size_t>(buffer->size(), 1) - 1));
  by_start_[start] = buffer;
}

std::shared_ptr<BorrowedBuffer> BorrowedBuffers::holding(const std::byte* first, const std::byte* end) const {
  const auto after = by_start_.upper_bound(first);
  std::shared_ptr<BorrowedBuffer> buffer =
      after == by_start_.begin() ? nullptr : std::prev(after)->second.lock();
  return buffer && end <= buffer->data() + buffer->size() ? buffer : nullptr;
}

BorrowedBuffers::Borrowers BorrowedBuffers::borrowers() const {
  Borrowers found = Borrowers::none;
  for (const auto& [start, weak] : by_start_) {
    const std::shared_ptr<BorrowedBuffer> buffer = weak.lock();
    if (!buffer || buffer->borrower() == std::thread::id()) continue;
    if (buffer->borrower() != std::this_thread::get_id()) return Borrowers::other_threads;
    found = Borrowers::this_thread;
  }
  return found;
}

}  // namespace fullwarp::link
