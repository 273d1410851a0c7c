#pragma once

#include <bit>
#include <cstring>
#include <span>

#include "fullwarp/link/frame.hpp"

namespace fullwarp::link {

static_assert(std::endian::native == std::endian::little,
              "the formats are little-endian, and we do not swap");

[[noreturn]] inline void refuse_malformed(const std::string& why) {
  throw FrameError(FrameError::Kind::malformed, why);
}

/// Reads each byte once, so a peer that changes shared memory under it cannot get past a check.
class ReadCursor {
 public:
  explicit ReadCursor(Bytes bytes) : rest_(bytes) {}

  [[nodiscard]] Bytes take(std::uint64_t count) {
    if (count > rest_.size()) refuse_malformed("a length in it reaches past its end");
    const Bytes taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
  }

  template <class Value>
  [[nodiscard]] Value read() {
    Value value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  [[nodiscard]] Bytes rest() const { return rest_; }

 private:
  Bytes rest_;
};

/// The caller has made room.
class WriteCursor {
 public:
  explicit WriteCursor(std::byte* start) : next_(start) {}

  void put(Bytes bytes) {
    if (!bytes.empty()) std::memcpy(next_, bytes.data(), bytes.size());
    next_ += bytes.size();
  }

  template <class Value>
  void write(const Value& value) {
    put(std::as_bytes(std::span(&value, 1)));
  }

  [[nodiscard]] std::byte* position() const { return next_; }

 private:
  std::byte* next_;
};

}  // namespace fullwarp::link
