#pragma once

#include <cstddef>
#include <utility>

#include "fullwarp/core/allocator.hpp"

namespace fullwarp {

/// Owns one block from an allocator. Zero bytes ask it for nothing.
class Allocation {
 public:
  Allocation() = default;
  Allocation(Allocator& allocator, std::size_t bytes, Stream stream = nullptr)
      : allocator_(&allocator),
        data_(bytes == 0 ? nullptr : allocator.allocate(bytes, stream)),
        bytes_(bytes),
        stream_(stream) {}

  Allocation(Allocation&& other) noexcept { swap(other); }
  Allocation& operator=(Allocation&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Allocation() {
    if (data_ != nullptr) allocator_->deallocate(data_, bytes_, stream_);
  }

  template <class T = void>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(data_);
  }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  void swap(Allocation& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    std::swap(stream_, other.stream_);
  }

  Allocator* allocator_ = nullptr;
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
  Stream stream_ = nullptr;
};

}  // namespace fullwarp
