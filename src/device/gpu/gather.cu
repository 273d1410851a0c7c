#include "device/gpu/gather.hpp"

namespace fullwarp::gpu {
namespace {

constexpr int kGatherThreads = 256;

template <class Word>
__device__ void move(const Gather& job, std::int64_t to, std::int64_t from) {
  reinterpret_cast<Word*>(job.to)[to] = reinterpret_cast<const Word*>(job.from)[from];
}

__global__ void gather(const Gather job) {
  const std::int64_t step = std::int64_t{gridDim.x} * kGatherThreads;
  for (std::int64_t to = std::int64_t{blockIdx.x} * kGatherThreads + threadIdx.x; to < job.count;
       to += step) {
    std::int64_t from = 0;
    std::int64_t rest = to;
#pragma unroll
    for (int axis = Gather::kMostAxes - 1; axis >= 0; --axis) {
      if (axis >= job.rank) continue;
      from += rest % job.shape[axis] * job.strides[axis];
      rest /= job.shape[axis];
    }
    switch (job.element_bytes) {
      case 1: move<std::uint8_t>(job, to, from); break;
      case 2: move<std::uint16_t>(job, to, from); break;
      case 4: move<std::uint32_t>(job, to, from); break;
      case 8: move<std::uint64_t>(job, to, from); break;
      default: move<uint4>(job, to, from);
    }
  }
}

}  // namespace

Kernel gather_kernel() { return {reinterpret_cast<const void*>(gather), kGatherThreads}; }

}  // namespace fullwarp::gpu
