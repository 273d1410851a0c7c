#pragma once

#include "attention/index_range.hpp"
#include "attention/variants/sequence.hpp"

namespace fullwarp::attn {

/// Which keys a row sees: always one range, whose ends never move back from a row to the next.
struct Mask {
  /// Query `i` sees keys up to `i + diagonal`.
  int diagonal = 0;

  /// Hides none of so many keys.
  [[nodiscard]] static Mask none(int keys) { return {keys}; }

  /// The same mask, with queries and keys counted from these two.
  [[nodiscard]] Mask starting_at(int query, int key) const { return {diagonal + query - key}; }

  [[nodiscard]] FULLWARP_HOST_DEVICE IndexRange keys_seen_by(const Sequence& sequence, int query) const {
    return {0, end_key(sequence, query)};
  }

  [[nodiscard]] FULLWARP_HOST_DEVICE IndexRange queries_that_see(const Sequence& sequence, int key) const {
    const int first = key - diagonal;
    if (first > sequence.queries) return {};
    return {first > 0 ? first : 0, sequence.queries};
  }

  /// The keys that a tile of queries must visit.
  [[nodiscard]] FULLWARP_HOST_DEVICE IndexRange keys_seen_by_any(const Sequence& sequence,
                                                                 IndexRange queries) const {
    return {keys_seen_by(sequence, queries.first).first, keys_seen_by(sequence, queries.last()).end};
  }

  /// The keys that need no masking for a tile of queries.
  [[nodiscard]] FULLWARP_HOST_DEVICE IndexRange keys_seen_by_all(const Sequence& sequence,
                                                                 IndexRange queries) const {
    return {keys_seen_by(sequence, queries.last()).first, keys_seen_by(sequence, queries.first).end};
  }

 private:
  [[nodiscard]] FULLWARP_HOST_DEVICE int end_key(const Sequence& sequence, int query) const {
    const int end = query + diagonal + 1;
    if (end < 0) return 0;
    return end < sequence.keys ? end : sequence.keys;
  }
};

}  // namespace fullwarp::attn
