#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "device/gpu/matmul_mode.hpp"
#include "verify/probes/kernels.hpp"
#include "verify/probes/pattern.hpp"

namespace fullwarp::verify {
namespace {

constexpr int kThreads = 512;

template <class Visit>
__device__ void for_each_index(std::uint64_t count, Visit visit) {
  const std::uint64_t stride = std::uint64_t{gridDim.x} * blockDim.x;
  for (std::uint64_t i = std::uint64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride)
    visit(i);
}

__global__ void fill(std::uint32_t* words, std::uint64_t count, Pattern pattern) {
  for_each_index(count, [&](std::uint64_t i) { words[i] = pattern.word(i); });
}

__global__ void check(const std::uint32_t* words, std::uint64_t count, Pattern pattern,
                      Mismatches* mismatches) {
  Mismatches seen;
  for_each_index(count, [&](std::uint64_t i) {
    const std::uint32_t difference = words[i] ^ pattern.word(i);
    if (difference != 0 && seen.words++ == 0) seen.first_byte = first_wrong_byte(i, difference);
  });
  if (seen.words == 0) return;
  atomicMin(&mismatches->first_byte, seen.first_byte);
  atomicAdd(&mismatches->words, seen.words);
}

__global__ void checksum(const std::uint32_t* words, std::uint64_t count, unsigned long long* sum) {
  unsigned long long own = 0;
  for_each_index(count, [&](std::uint64_t i) { own += scramble(i << 32U | words[i]); });
  atomicAdd(sum, own);
}

__global__ void draw(void* values, std::uint64_t count, gpu::MatmulMode mode, std::uint32_t seed) {
  for_each_index(count, [&](std::uint64_t i) {
    const std::uint64_t bits = scramble(i + (std::uint64_t{seed} << 40U));
    // Box and Muller, from two 24-bit fractions.
    const float radius = sqrtf(-2 * logf(static_cast<float>((bits >> 40U) + 1) * 0x1p-24F));
    const float normal = radius * cospif(static_cast<float>(bits & 0xffffffU) * 0x1p-23F);
    switch (mode) {
      case gpu::MatmulMode::fp16: static_cast<__half*>(values)[i] = __float2half(normal); break;
      case gpu::MatmulMode::bf16: static_cast<__nv_bfloat16*>(values)[i] = __float2bfloat16(normal); break;
      case gpu::MatmulMode::fp8: static_cast<__nv_fp8_e4m3*>(values)[i] = __nv_fp8_e4m3(normal); break;
      case gpu::MatmulMode::int8:
        static_cast<std::uint8_t*>(values)[i] = static_cast<std::uint8_t>(bits);
        break;
      default: static_cast<float*>(values)[i] = normal;
    }
  });
}

__global__ void add_one(unsigned long long* counter) { ++*counter; }

}  // namespace

gpu::Kernel fill_kernel() { return {reinterpret_cast<const void*>(&fill), kThreads}; }
gpu::Kernel check_kernel() { return {reinterpret_cast<const void*>(&check), kThreads}; }
gpu::Kernel checksum_kernel() { return {reinterpret_cast<const void*>(&checksum), kThreads}; }
gpu::Kernel random_kernel() { return {reinterpret_cast<const void*>(&draw), kThreads}; }
gpu::Kernel count_kernel() { return {reinterpret_cast<const void*>(&add_one), 1}; }

}  // namespace fullwarp::verify
