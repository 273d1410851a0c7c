#include "link/wire/checksum_avx2.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

std::uint64_t fullwarp::link::checksum_with_avx2(const void* bytes, std::size_t count) {
  return XXH3_64bits(bytes, count);
}
