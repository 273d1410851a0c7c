#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace fullwarp::link {

/// The same as a pool's blocks have.
inline constexpr std::size_t kTensorAlignment = 256;

struct DeleteAligned {
  void operator()(std::byte* bytes) const { ::operator delete(bytes, std::align_val_t{kTensorAlignment}); }
};

/// Ordinary memory of this process, aligned for any tensor.
using AlignedBytes = std::unique_ptr<std::byte, DeleteAligned>;

[[nodiscard]] inline AlignedBytes allocate_aligned(std::size_t bytes) {
  return AlignedBytes(static_cast<std::byte*>(::operator new(bytes, std::align_val_t{kTensorAlignment})));
}

}  // namespace fullwarp::link
