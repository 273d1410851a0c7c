#include "device/gpu/virtual_memory.hpp"

#include <fcntl.h>

#include <cstdint>

#include "base/arithmetic.hpp"
#include "base/failure.hpp"
#include "device/gpu/check.hpp"
#include "device/gpu/driver.hpp"

namespace fullwarp::gpu {
namespace {

CUmemAllocationProp memory_on(int device, bool is_shareable) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device;
  if (is_shareable) properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  return properties;
}

}  // namespace

VirtualRange::VirtualRange(int device, std::size_t bytes, Access access) : device_(device), access_(access) {
  const ContextScope scope(device_);
  const CUmemAllocationProp properties = memory_on(device, false);
  check(FULLWARP_DRIVER(cuMemGetAllocationGranularity)(&granularity_, &properties,
                                                       CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
        "asking about virtual memory");
  size_ = round_up(bytes, granularity_);
  check(FULLWARP_DRIVER(cuMemAddressReserve)(&base_, size_, 0, 0, 0), "reserving addresses");
}

VirtualRange::~VirtualRange() {
  // It fails while the process exits, when there is nothing left to free.
  static_cast<void>(attempt([&] {
    const ContextScope scope(device_);
    const RelaxedCapture relaxed;
    check(cudaDeviceSynchronize(), "waiting for the device");
    while (!chunks_.empty()) drop_last_chunk();
    FULLWARP_DRIVER(cuMemAddressFree)(base_, size_);
  }));
}

std::byte* VirtualRange::base() const {
  return reinterpret_cast<std::byte*>(base_);  // NOLINT(performance-no-int-to-ptr)
}

void VirtualRange::map(PhysicalMemory chunk) {
  const CUmemAccessDesc access{memory_on(device_, false).location, access_ == Access::read_only
                                                                       ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                                                       : CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUresult status = CUDA_ERROR_INVALID_VALUE;
  if (chunk.bytes <= size_ - mapped_)
    status = FULLWARP_DRIVER(cuMemMap)(base_ + mapped_, chunk.bytes, 0, chunk.handle, 0);
  if (status == CUDA_SUCCESS) {
    status = FULLWARP_DRIVER(cuMemSetAccess)(base_ + mapped_, chunk.bytes, &access, 1);
    if (status != CUDA_SUCCESS) FULLWARP_DRIVER(cuMemUnmap)(base_ + mapped_, chunk.bytes);
  }
  if (status != CUDA_SUCCESS) FULLWARP_DRIVER(cuMemRelease)(chunk.handle);
  check(status, "mapping memory");
  chunks_.push_back(chunk);
  mapped_ += chunk.bytes;
}

void VirtualRange::create_chunk(std::size_t bytes, bool is_shareable) {
  const ContextScope scope(device_);
  const CUmemAllocationProp properties = memory_on(device_, is_shareable);
  PhysicalMemory chunk{0, bytes};
  check(FULLWARP_DRIVER(cuMemCreate)(&chunk.handle, bytes, &properties, 0),
        is_shareable ? "allocating memory that processes can share" : "allocating memory");
  map(chunk);
}

void VirtualRange::import_chunk(int descriptor, std::size_t bytes) {
  const ContextScope scope(device_);
  PhysicalMemory chunk{0, bytes};
  void* handle =
      reinterpret_cast<void*>(static_cast<std::intptr_t>(descriptor));  // NOLINT(performance-no-int-to-ptr)
  check(FULLWARP_DRIVER(cuMemImportFromShareableHandle)(&chunk.handle, handle,
                                                        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
        "opening another process's memory");
  map(chunk);
}

Descriptor VirtualRange::export_chunk(std::size_t index) const {
  const ContextScope scope(device_);
  int descriptor = -1;
  check(FULLWARP_DRIVER(cuMemExportToShareableHandle)(&descriptor, chunks_.at(index).handle,
                                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
        "sharing memory");
  ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  return Descriptor(descriptor);
}

void VirtualRange::drop_last_chunk() {
  const ContextScope scope(device_);
  const PhysicalMemory chunk = chunks_.back();
  check(FULLWARP_DRIVER(cuMemUnmap)(base_ + mapped_ - chunk.bytes, chunk.bytes), "unmapping memory");
  FULLWARP_DRIVER(cuMemRelease)(chunk.handle);
  chunks_.pop_back();
  mapped_ -= chunk.bytes;
}

}  // namespace fullwarp::gpu
