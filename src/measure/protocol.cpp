#include "measure/protocol.hpp"

#include <array>

#include "base/names.hpp"

namespace fullwarp::measure {
namespace {

constexpr auto kCacheNames = std::to_array<Named<Cache>>({{"warm", Cache::warm}, {"cold", Cache::cold}});

}  // namespace

std::string name_of(Cache cache) { return name_in(kCacheNames, cache); }
Cache parse_cache(std::string_view text) { return value_in(kCacheNames, "cache state", text); }

}  // namespace fullwarp::measure
