#include "device/gpu/memory.hpp"

#include <fmt/core.h>

#include <map>
#include <mutex>

#include "base/failure.hpp"
#include "base/units.hpp"
#include "device/gpu/check.hpp"
#include "device/gpu/device.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::gpu {
namespace {

void check_allocation(cudaError_t status, std::size_t bytes, int device) {
  if (status != cudaErrorMemoryAllocation) {
    check(status, "allocating memory");
    return;
  }
  static_cast<void>(cudaGetLastError());
  const RelaxedCapture relaxed;
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "reading the free memory");
  throw OutOfMemory(fmt::format("it needs another {}, and cuda:{} has {} free of {}", format_bytes(bytes),
                                device, format_bytes(free), format_bytes(total)));
}

class DirectAllocator final : public Allocator {
 public:
  explicit DirectAllocator(int device) : device_(device) {}

  void* allocate(std::size_t bytes, Stream /*stream*/) override {
    const DeviceScope scope(device_);
    const RelaxedCapture relaxed;
    void* block = nullptr;
    check_allocation(cudaMalloc(&block, bytes), bytes, device_);
    return block;
  }

  void deallocate(void* block, std::size_t /*bytes*/, Stream /*stream*/) noexcept override {
    cudaFree(block);
  }

 private:
  int device_;
};

class StreamOrderedAllocator final : public Allocator {
 public:
  explicit StreamOrderedAllocator(int device) : device_(device) {
    const RelaxedCapture relaxed;
    cudaMemPoolProps where{};
    where.allocType = cudaMemAllocationTypePinned;
    where.location = {cudaMemLocationTypeDevice, device};
    check(cudaMemPoolCreate(&pool_, &where), "creating a memory pool");
    // Enough to keep the flash kernel's scratch memory between calls, but not the math back end's.
    std::uint64_t kept_bytes = 64 * kMiB;
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
          "setting up a memory pool");
  }

  void* allocate(std::size_t bytes, Stream stream) override {
    void* block = nullptr;
    check_allocation(cudaMallocFromPoolAsync(&block, bytes, pool_, stream), bytes, device_);
    return block;
  }

  void deallocate(void* block, std::size_t /*bytes*/, Stream stream) noexcept override {
    cudaFreeAsync(block, stream);
  }

 private:
  int device_;
  cudaMemPool_t pool_ = nullptr;
};

class PinnedAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, Stream /*stream*/) override {
    void* block = nullptr;
    check(cudaHostAlloc(&block, bytes, cudaHostAllocPortable), "allocating pinned memory");
    return block;
  }

  void deallocate(void* block, std::size_t /*bytes*/, Stream /*stream*/) noexcept override {
    cudaFreeHost(block);
  }
};

template <class Kind>
Allocator& one_for_each(int device) {
  static std::mutex mutex;
  static std::map<int, Kind> allocators;
  const std::scoped_lock lock(mutex);
  return allocators.try_emplace(device, device).first->second;
}

}  // namespace

Allocator& direct_allocator(int device) { return one_for_each<DirectAllocator>(device); }
Allocator& stream_ordered_allocator(int device) { return one_for_each<StreamOrderedAllocator>(device); }

Allocator& pinned_allocator() {
  static PinnedAllocator allocator;
  return allocator;
}

std::size_t free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "reading the free memory");
  return free;
}

PeerAccess::PeerAccess(int device, int peer) : device_(device), peer_(peer) {
  if (device == peer) return;
  int possible = 0;
  check(cudaDeviceCanAccessPeer(&possible, device, peer), "asking for peer access");
  granted_ = possible != 0;
  const DeviceScope scope(device);
  const cudaError_t status = granted_ ? cudaDeviceEnablePeerAccess(peer, 0) : cudaSuccess;
  // NCCL leaves it on.
  if (status == cudaErrorPeerAccessAlreadyEnabled) {
    static_cast<void>(cudaGetLastError());
  } else {
    check(status, "enabling peer access");
  }
}

PeerAccess::~PeerAccess() {
  int current = 0;
  if (!granted_ || device_ == peer_ || cudaGetDevice(&current) != cudaSuccess) return;
  cudaSetDevice(device_);
  cudaDeviceDisablePeerAccess(peer_);
  cudaSetDevice(current);
}

void pin(int device, void* memory, std::size_t bytes) {
  const DeviceScope scope(device);
  const RelaxedCapture relaxed;
  check(cudaHostRegister(memory, bytes, cudaHostRegisterPortable), "pinning memory");
}

bool is_pinned(const void* memory) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, memory), "asking about memory");
  return attributes.type != cudaMemoryTypeUnregistered;
}

void unpin(int device, void* memory) noexcept {
  // It fails while the process exits, when there is nothing left to free.
  static_cast<void>(attempt([&] {
    const DeviceScope scope(device);
    const RelaxedCapture relaxed;
    check(cudaDeviceSynchronize(), "waiting for the device");
    check(cudaHostUnregister(memory), "unpinning memory");
  }));
}

void copy_async(void* to, const void* from, std::size_t bytes, Stream stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying memory");
}

void fill_async(void* to, std::uint8_t value, std::size_t bytes, Stream stream) {
  check(cudaMemsetAsync(to, value, bytes, stream), "filling memory");
}

}  // namespace fullwarp::gpu
