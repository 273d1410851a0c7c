#pragma once

#include "base/host_device.hpp"

namespace fullwarp::attn {

/// Rows, keys or blocks of keys, from `first` up to `end`. No index is negative.
struct IndexRange {
  int first = 0;
  int end = 0;

  [[nodiscard]] FULLWARP_HOST_DEVICE int size() const { return end - first; }
  [[nodiscard]] FULLWARP_HOST_DEVICE int last() const { return end - 1; }

  [[nodiscard]] FULLWARP_HOST_DEVICE bool contains(IndexRange other) const {
    return other.end <= end && !starts_after(other.first);
  }

  [[nodiscard]] FULLWARP_HOST_DEVICE bool contains(int index) const {
    return index < end && !starts_after(index);
  }

  [[nodiscard]] FULLWARP_HOST_DEVICE bool is_empty() const { return end <= first; }

  /// For a range that a caller gave.
  [[nodiscard]] FULLWARP_HOST_DEVICE bool lies_within(int count) const {
    return first >= 0 && first <= end && end <= count;
  }

  /// Unsigned, so that the compiler drops the comparison where `first` is always 0.
  [[nodiscard]] FULLWARP_HOST_DEVICE bool starts_after(int index) const {
    return static_cast<unsigned>(index) < static_cast<unsigned>(first);
  }
};

}  // namespace fullwarp::attn
