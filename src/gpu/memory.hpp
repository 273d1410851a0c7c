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

/// On the current device.
[[nodiscard]] std::size_t free_bytes();

/// Lets `device` reach `peer`'s memory directly, if it can. Copies otherwise pass through the host.
[[nodiscard]] bool enable_peer_access(int device, int peer);

/// Between any two of host and device memory.
void copy_async(void* to, const void* from, std::size_t bytes, Stream stream);
void fill_async(void* to, std::uint8_t value, std::size_t bytes, Stream stream);

}  // namespace fullwarp::gpu
