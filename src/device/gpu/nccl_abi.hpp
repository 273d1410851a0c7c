#pragma once

#include <cstddef>

#include "device/gpu/abi.hpp"
#include "fullwarp/core/device.hpp"

// What we use of nccl.h.
namespace fullwarp::gpu::nccl {

inline constexpr int kSuccess = ABI_VALUE(0, ncclSuccess);
inline constexpr int kInt32 = ABI_VALUE(2, ncclInt32);
inline constexpr int kSum = ABI_VALUE(0, ncclSum);

struct AbiTag {};
ABI_FUNCTIONS(const char*(int), ncclGetErrorString);
ABI_FUNCTIONS(int(), ncclGroupStart, ncclGroupEnd);
ABI_FUNCTIONS(int(void**, int, const int*), ncclCommInitAll);
ABI_FUNCTIONS(int(void*), ncclCommDestroy);
ABI_FUNCTIONS(int(const void*, void*, std::size_t, int, int, void*, Stream), ncclAllReduce);

}  // namespace fullwarp::gpu::nccl
