#include "link/wire/checksum.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "device/cpu/isa.hpp"
#include "link/wire/checksum_avx2.hpp"

namespace fullwarp::link {

std::uint64_t checksum(std::span<const Bytes> parts) {
  if (parts.size() == 1) {
#ifdef __x86_64__
    static const bool has_avx2 = cpu::is_supported(cpu::Isa::avx2);
    if (has_avx2) return checksum_with_avx2(parts[0].data(), parts[0].size());
#endif
    return XXH3_64bits(parts[0].data(), parts[0].size());
  }
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_64bits_reset(&state);
  for (const Bytes part : parts) XXH3_64bits_update(&state, part.data(), part.size());
  return XXH3_64bits_digest(&state);
}

}  // namespace fullwarp::link
