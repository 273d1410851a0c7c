#include "device/cpu/memory.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "base/arithmetic.hpp"
#include "base/units.hpp"
#include "device/cpu/host.hpp"
#include "device/cpu/parallel.hpp"

namespace fullwarp::cpu {
namespace {

// Below this, asking the kernel what is free would cost more than the block's page faults.
constexpr std::size_t kLargeBlock = 16 * kMiB;
constexpr std::size_t kHugePage = 2 * kMiB;
constexpr std::size_t kSmallestPage = 4 * kKiB;

void make_resident(std::byte* block, std::size_t bytes) {
  ::madvise(block, bytes, MADV_HUGEPAGE);
  parallel_for(static_cast<std::int64_t>(bytes / kHugePage), usable_cores(), [&](std::int64_t page, int) {
    volatile std::byte* first = block + static_cast<std::size_t>(page) * kHugePage;
    for (std::size_t offset = 0; offset < kHugePage; offset += kSmallestPage) first[offset] = std::byte{0};
  });
}

class HostAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, Stream /*stream*/) override {
    const bool large = bytes >= kLargeBlock;
    if (large) require_room(bytes, Host().available_memory());
    const std::size_t alignment = large ? kHugePage : kAlignment;
    const std::size_t padded = round_up(bytes, alignment);
    void* block = std::aligned_alloc(alignment, padded);
    if (block == nullptr)
      throw OutOfMemory(fmt::format("the system refused {} of host memory", format_bytes(bytes)));
    if (large) make_resident(static_cast<std::byte*>(block), padded);
    return block;
  }

  void deallocate(void* block, std::size_t /*bytes*/, Stream /*stream*/) noexcept override {
    std::free(block);
  }
};

}  // namespace

Allocator& host_allocator() {
  static HostAllocator allocator;
  return allocator;
}

void require_room(std::size_t bytes, std::optional<std::size_t> available) {
  if (!available) return;
  // "Available" is the kernel's estimate, and page tables and other processes need some too.
  const std::size_t margin = std::min(*available, std::max(32 * kMiB, *available / 20));
  if (bytes <= *available - margin) return;
  throw OutOfMemory(fmt::format("it needs another {}, and the host can spare {}", format_bytes(bytes),
                                format_bytes(*available - margin)));
}

}  // namespace fullwarp::cpu
