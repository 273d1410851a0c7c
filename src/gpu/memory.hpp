#pragma once

#include <cstddef>
#include <cstdint>

#include "fullwarp/core/allocator.hpp"

namespace fullwarp::gpu {

/// cudaMalloc and cudaFree: slow, and freeing waits for the device.
[[nodiscard]] Allocator& direct_allocator(int device);

/// A stream-ordered pool of our own. Under graph capture its blocks belong to the graph.
[[nodiscard]] Allocator& stream_ordered_allocator(int device);

/// Between any two of host and device memory.
void copy_async(void* to, const void* from, std::size_t bytes, Stream stream);
void fill_async(void* to, std::uint8_t value, std::size_t bytes, Stream stream);

}  // namespace fullwarp::gpu
