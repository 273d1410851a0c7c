#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/descriptor.hpp"

namespace fullwarp::gpu {

/// A range of addresses on one GPU, which is backed chunk by chunk from its start.
class VirtualRange {
 public:
  /// A kernel that writes to a `read_only` range has a fault.
  enum class Access : std::uint8_t { read_write, read_only };

  /// Throws `Unsupported` where the GPU or its driver has no virtual memory management.
  VirtualRange(int device, std::size_t bytes, Access access = Access::read_write);
  VirtualRange(const VirtualRange&) = delete;
  VirtualRange& operator=(const VirtualRange&) = delete;
  /// Waits for the device, since unmapping does not.
  ~VirtualRange();

  [[nodiscard]] std::byte* base() const;
  /// Every size is a multiple of it.
  [[nodiscard]] std::size_t granularity() const { return granularity_; }
  [[nodiscard]] std::size_t mapped_bytes() const { return mapped_; }

  /// Backs the next `bytes` with new memory. Throws `OutOfMemory`.
  void create_chunk(std::size_t bytes, bool is_shareable);
  /// The same, with another process's memory, which then lives for as long as either maps it.
  void import_chunk(int descriptor, std::size_t bytes);
  [[nodiscard]] Descriptor export_chunk(std::size_t index) const;
  /// No work may be using it.
  void drop_last_chunk();

 private:
  struct PhysicalMemory {
    unsigned long long handle;
    std::size_t bytes;
  };

  void map(PhysicalMemory chunk);

  int device_;
  Access access_;
  std::size_t granularity_ = 0, size_ = 0, mapped_ = 0;
  unsigned long long base_ = 0;
  std::vector<PhysicalMemory> chunks_;
};

}  // namespace fullwarp::gpu
