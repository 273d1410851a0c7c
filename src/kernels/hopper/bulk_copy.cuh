#pragma once

#include "kernels/hopper/barrier.cuh"

// Copies of contiguous bytes by the copy engine. Addresses and sizes are multiples of 16.
namespace fullwarp::kernels {

/// Lets the copy engine and the tensor cores see what this thread has stored in shared memory, and what
/// others stored before a barrier that it has passed.
__device__ __forceinline__ void fence_shared_stores() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Orders this thread's own accesses to global memory with those of its bulk copies.
__device__ __forceinline__ void fence_global_copies() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

__device__ __forceinline__ void load_async(SharedAddress to, const void* from, int bytes, Barrier arrival) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(arrival.address)
      : "memory");
}

__device__ __forceinline__ void store_async(void* to, SharedAddress from, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(from), "r"(bytes)
               : "memory");
}

__device__ __forceinline__ void add_floats_async(void* to, SharedAddress from, int bytes) {
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(to),
               "r"(from), "r"(bytes)
               : "memory");
}

/// Waits until this thread's stores and additions have read their shared memory.
__device__ __forceinline__ void await_stores_read() {
  asm volatile("cp.async.bulk.commit_group;\ncp.async.bulk.wait_group.read 0;" ::: "memory");
}

/// After `await_stores_read`: waits until they have written global memory too.
__device__ __forceinline__ void await_stores() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

}  // namespace fullwarp::kernels
