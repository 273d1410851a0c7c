#pragma once

#include <cstddef>
#include <span>

#include "fullwarp/link/channel.hpp"

// A manifest says what a message holds: its bytes, and where its tensors lie in the pool.
namespace fullwarp::link {

[[nodiscard]] std::size_t manifest_size(std::span<const NamedTensor> tensors, Bytes bytes);

/// The tensors lie in the pool that starts at `pool_base`, or are empty.
void write_manifest(std::span<const NamedTensor> tensors, Bytes bytes, const std::byte* pool_base,
                    std::byte* manifest);

/// A reader's view of the pool.
struct PoolView {
  std::byte* base = nullptr;
  Device device;
  std::size_t mapped_bytes = 0;
};

/// Fills in the message's tensors and bytes. Throws `FrameError`, also for a tensor that reaches outside
/// the pool.
void read_manifest(Bytes manifest, const PoolView& pool, Message& message);

/// Throws `InvalidInput`.
void require_distinct_names(std::span<const NamedTensor> tensors);

}  // namespace fullwarp::link
