#pragma once

namespace fullwarp::link {

/// Takes a cache line from another core ahead of a write, which would otherwise stall the next lock.
inline void prefetch_for_writing(const void* address) {
#ifdef __x86_64__
  // The built-in would fetch it only for reading, unless all code were compiled for newer CPUs.
  asm volatile("prefetchw %0" ::"m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace fullwarp::link
