#include "measure/allocators.hpp"

#include <algorithm>

namespace fullwarp::measure {

void* CountingAllocator::allocate(std::size_t bytes, Stream stream) {
  void* block = upstream_.allocate(bytes, stream);
  current_ += bytes;
  peak_ = std::max(peak_, current_);
  return block;
}

void CountingAllocator::deallocate(void* block, std::size_t bytes, Stream stream) noexcept {
  upstream_.deallocate(block, bytes, stream);
  current_ -= bytes;
}

CachingAllocator::~CachingAllocator() {
  for (const auto& [bytes, block] : blocks_) upstream_.deallocate(block.data, bytes, nullptr);
}

void* CachingAllocator::allocate(std::size_t bytes, Stream stream) {
  for (auto [at, end] = blocks_.equal_range(bytes); at != end; ++at) {
    if (at->second.in_use) continue;
    at->second.in_use = true;
    return at->second.data;
  }
  return blocks_.emplace(bytes, CachedBlock{upstream_.allocate(bytes, stream), true})->second.data;
}

void CachingAllocator::deallocate(void* block, std::size_t bytes, Stream /*stream*/) noexcept {
  for (auto [at, end] = blocks_.equal_range(bytes); at != end; ++at) {
    if (at->second.data == block) at->second.in_use = false;
  }
}

}  // namespace fullwarp::measure
