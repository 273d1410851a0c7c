#pragma once

#include <cstddef>
#include <map>

#include "fullwarp/core/allocator.hpp"

// Neither is thread-safe, and each serves one stream.
namespace fullwarp::measure {

/// Counts the bytes that are asked for, whatever the allocator below rounds them to.
class CountingAllocator final : public Allocator {
 public:
  explicit CountingAllocator(Allocator& upstream) : upstream_(upstream) {}

  void* allocate(std::size_t bytes, Stream stream) override;
  void deallocate(void* block, std::size_t bytes, Stream stream) noexcept override;

  [[nodiscard]] std::size_t peak_bytes() const { return peak_; }

 private:
  Allocator& upstream_;
  std::size_t current_ = 0;
  std::size_t peak_ = 0;
};

/// Keeps freed blocks for the next request of the same size, as frameworks do. A timed call then pays
/// for no page fault or cudaMalloc, and a captured graph's addresses stay valid.
class CachingAllocator final : public Allocator {
 public:
  explicit CachingAllocator(Allocator& upstream) : upstream_(upstream) {}
  ~CachingAllocator() override;

  void* allocate(std::size_t bytes, Stream stream) override;
  void deallocate(void* block, std::size_t bytes, Stream stream) noexcept override;

 private:
  struct CachedBlock {
    void* data;
    bool in_use;
  };

  Allocator& upstream_;
  std::multimap<std::size_t, CachedBlock> blocks_;
};

}  // namespace fullwarp::measure
