#include "gpu_simulator/global_memory.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>

#include "gpu_simulator/kernel.hpp"

namespace fullwarp::simulator {
namespace {

/// Unused address space after each allocation, so that an overrun does not land in the next one.
constexpr std::size_t kGapBytes = std::size_t{16} << 20;
/// A test of large offsets touches little of its gigabytes, and the rest should cost no memory.
constexpr std::size_t kMostFilledBytes = std::size_t{128} << 20;

std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uint64_t>(pointer); }

bool holds(std::span<std::byte> allocation, std::uint64_t address, std::size_t bytes) {
  const std::uint64_t offset = address - address_of(allocation.data());
  return offset < allocation.size() && bytes <= allocation.size() - offset;
}

}  // namespace

std::byte* GlobalMemory::allocate(std::size_t bytes) {
  if (bytes > free_bytes()) return nullptr;
  void* const mapped = ::mmap(nullptr, bytes + kGapBytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  auto* const start = static_cast<std::byte*>(mapped);
  std::fill_n(start, std::min(bytes, kMostFilledBytes), kFreshByte);
  allocations_[address_of(start)] = {start, bytes};
  used_ += bytes;
  return start;
}

bool GlobalMemory::free(const void* start) {
  const auto found = allocations_.find(address_of(start));
  if (found == allocations_.end()) return false;
  ::munmap(found->second.data(), found->second.size() + kGapBytes);
  used_ -= found->second.size();
  allocations_.erase(found);
  last_used_ = {};
  return true;
}

std::byte* GlobalMemory::at(std::uint64_t address, std::size_t bytes) {
  if (!holds(last_used_, address, bytes)) last_used_ = last_starting_by(address);
  const std::uint64_t offset = address - address_of(last_used_.data());
  if (holds(last_used_, address, bytes)) return last_used_.data() + offset;
  std::string message =
      fmt::format("{} bytes at global address {:#x} lie outside every allocation", bytes, address);
  if (!last_used_.empty() && offset < last_used_.size() + kGapBytes / 2)
    message += fmt::format(" (offset {} in one of {} bytes)", offset, last_used_.size());
  throw Fault(message);
}

bool GlobalMemory::contains(const void* pointer) const {
  return holds(last_starting_by(address_of(pointer)), address_of(pointer), 1);
}

std::span<std::byte> GlobalMemory::last_starting_by(std::uint64_t address) const {
  const auto after = allocations_.upper_bound(address);
  return after == allocations_.begin() ? std::span<std::byte>() : std::prev(after)->second;
}

GlobalMemory& global_memory() {
  static GlobalMemory memory;
  return memory;
}

}  // namespace fullwarp::simulator
