#pragma once

#include <cstddef>
#include <memory_resource>
#include <mutex>
#include <unordered_map>

#include "fullwarp/link/pool.hpp"

namespace fullwarp::link {

/// A pool as a `std::pmr` resource. It throws `std::bad_alloc` when the pool is full. The standard
/// containers can use it only if the pool is on the CPU.
class PoolResource final : public std::pmr::memory_resource {
 public:
  explicit PoolResource(Pool& pool, Stream stream = nullptr) : pool_(pool), stream_(stream) {}

 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override;
  void do_deallocate(void* memory, std::size_t bytes, std::size_t alignment) override;
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }

  Pool& pool_;
  Stream stream_;
  std::mutex mutex_;
  std::unordered_map<void*, Block> blocks_;
};

}  // namespace fullwarp::link
