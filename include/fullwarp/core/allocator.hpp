#pragma once

#include <cstddef>

#include "fullwarp/core/device.hpp"

namespace fullwarp {

/// A source of memory on one device, ordered by stream: a block may be handed back while work that
/// uses it is still queued on `stream`.
class Allocator {
 public:
  static constexpr std::size_t kAlignment = 256;

  Allocator() = default;
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  virtual ~Allocator() = default;

  /// Returns a block aligned to `kAlignment`, or throws `OutOfMemory`.
  [[nodiscard]] virtual void* allocate(std::size_t bytes, Stream stream) = 0;
  virtual void deallocate(void* block, std::size_t bytes, Stream stream) noexcept = 0;
};

}  // namespace fullwarp
