#pragma once

#include <cstddef>
#include <cstdint>

#include "fullwarp/core/allocator.hpp"

namespace fullwarp::gpu {

/// cudaMalloc and cudaFree: slow, and freeing waits for the device.
[[nodiscard]] Allocator& direct_allocator(int device);

/// A stream-ordered pool of our own. Under graph capture its blocks belong to the graph.
[[nodiscard]] Allocator& stream_ordered_allocator(int device);

/// Host memory that a GPU can copy to and from by itself.
[[nodiscard]] Allocator& pinned_allocator();

/// Pins host memory that the caller owns. Throws `OutOfMemory`.
void pin(int device, void* memory, std::size_t bytes);
[[nodiscard]] bool is_pinned(const void* memory);
/// Waits for the device first.
void unpin(int device, void* memory) noexcept;

/// On the current device.
[[nodiscard]] std::size_t free_bytes();

/// While it lives, `device` reaches `peer`'s memory directly, if it can; copies otherwise pass through the
/// host. A device may have only eight peers at a time.
class PeerAccess {
 public:
  PeerAccess(int device, int peer);
  PeerAccess(const PeerAccess&) = delete;
  PeerAccess& operator=(const PeerAccess&) = delete;
  ~PeerAccess();

  [[nodiscard]] bool is_granted() const { return granted_; }

 private:
  int device_, peer_;
  bool granted_ = true;
};

/// Between any two of host and device memory.
void copy_async(void* to, const void* from, std::size_t bytes, Stream stream);
void fill_async(void* to, std::uint8_t value, std::size_t bytes, Stream stream);

}  // namespace fullwarp::gpu
