#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "fullwarp/core/error.hpp"

namespace fullwarp::link {

/// Zero not to wait. Empty for no limit, though a channel then gives up a wait that nothing would end.
using Timeout = std::optional<std::chrono::nanoseconds>;

/// Called some twenty times a second during a wait. It may throw to end the wait.
using OnWait = std::function<void()>;

/// Nothing was changed, so the call can be made again.
class TimedOut : public Error {
 public:
  using Error::Error;
};

class Cancelled : public Error {
 public:
  using Error::Error;
};

/// The publisher ended without closing its channel, and all that it had published has been received; or
/// every reader has gone.
class PeerLost : public Error {
 public:
  using Error::Error;
};

/// Bytes from a file or a peer are not what they should be.
class FrameError : public InvalidInput {
 public:
  enum class Kind : std::uint8_t {
    /// More bytes may make it whole.
    truncated,
    not_a_frame,
    newer_version,
    bad_checksum,
    wrong_type,
    malformed,
  };

  FrameError(Kind kind, const std::string& message) : InvalidInput(message), kind_(kind) {}

  [[nodiscard]] Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

}  // namespace fullwarp::link
