#pragma once

#include "attention/index_range.hpp"
#include "attention/variants/sequence.hpp"

namespace fullwarp::attn {

/// Which keys a row sees: always one range, whose ends never move back from a row to the next.
/// Every range that it gives lies within the sequence.
struct Mask {
  /// Further than any key lies from a query, yet small enough to add to an index.
  static constexpr int kUnlimited = (1 << 30) + 1;

  /// Query `i` sees the keys from `i + lowest` to `i + highest`, shifted by its sequence's diagonal.
  int lowest = -kUnlimited;
  int highest = kUnlimited;

  [[nodiscard]] FULLWARP_HOST_DEVICE bool limits_left() const { return lowest != -kUnlimited; }
  [[nodiscard]] FULLWARP_HOST_DEVICE bool limits_right() const { return highest != kUnlimited; }

  /// The same mask, with queries and keys counted from these two.
  [[nodiscard]] Mask starting_at(int query, int key) const {
    return {limits_left() ? lowest + query - key : lowest, limits_right() ? highest + query - key : highest};
  }

  [[nodiscard]] FULLWARP_HOST_DEVICE IndexRange keys_seen_by(const Sequence& sequence, int query) const {
    const int position = query + sequence.diagonal;
    return {limits_left() ? clamp(position + lowest, sequence.keys) : 0,
            clamp(position + highest + 1, sequence.keys)};
  }

  [[nodiscard]] FULLWARP_HOST_DEVICE IndexRange queries_that_see(const Sequence& sequence, int key) const {
    const int position = key - sequence.diagonal;
    return {clamp(position - highest, sequence.queries),
            limits_left() ? clamp(position - lowest + 1, sequence.queries) : sequence.queries};
  }

  /// The keys that a tile of queries must visit.
  [[nodiscard]] FULLWARP_HOST_DEVICE IndexRange keys_seen_by_any(const Sequence& sequence,
                                                                 IndexRange queries) const {
    return {keys_seen_by(sequence, queries.first).first, keys_seen_by(sequence, queries.last()).end};
  }

  /// The keys that need no masking for a tile of queries. Under a narrow window its size is negative.
  [[nodiscard]] FULLWARP_HOST_DEVICE IndexRange keys_seen_by_all(const Sequence& sequence,
                                                                 IndexRange queries) const {
    return {keys_seen_by(sequence, queries.last()).first, keys_seen_by(sequence, queries.first).end};
  }

  /// The queries that a block of keys must visit.
  [[nodiscard]] FULLWARP_HOST_DEVICE IndexRange queries_that_see_any(const Sequence& sequence,
                                                                     IndexRange keys) const {
    return {queries_that_see(sequence, keys.first).first, queries_that_see(sequence, keys.last()).end};
  }

  /// The queries that need no masking for a block of keys. Under a narrow window its size is negative.
  [[nodiscard]] FULLWARP_HOST_DEVICE IndexRange queries_that_see_all(const Sequence& sequence,
                                                                     IndexRange keys) const {
    return {queries_that_see(sequence, keys.last()).first, queries_that_see(sequence, keys.first).end};
  }

 private:
  [[nodiscard]] static FULLWARP_HOST_DEVICE int clamp(int index, int count) {
    if (index < 0) return 0;
    return index < count ? index : count;
  }
};

}  // namespace fullwarp::attn
