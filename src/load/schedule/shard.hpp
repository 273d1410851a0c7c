#pragma once

#include <cstdint>

namespace fullwarp::load {

/// One client's shard of a load that several clients send: every `count`th request, from the one at `index`.
struct Shard {
  std::int64_t index = 0, count = 1;

  /// How many of the first `whole` are this client's.
  template <class Integer>
  [[nodiscard]] Integer of(Integer whole) const {
    const auto clients = static_cast<Integer>(count);
    return whole / clients + (static_cast<Integer>(index) < whole % clients ? 1 : 0);
  }
};

}  // namespace fullwarp::load
