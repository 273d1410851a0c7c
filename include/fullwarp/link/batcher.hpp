#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "fullwarp/link/frame.hpp"

namespace fullwarp::link {

/// A batch leaves when it reaches any of these.
struct BatchLimits {
  std::size_t count = 64;
  /// Of the whole frame. A message that is larger goes alone.
  std::size_t bytes = std::size_t{64} * 1024;
  /// Since its first message. Empty for no deadline, and so no thread.
  Timeout delay = std::chrono::milliseconds(1);
};

/// Gathers small typed messages into frames, in order, from any thread.
class Batcher {
 public:
  /// Gets each batch, one call at a time; on the batcher's own thread after a deadline. It must not call the
  /// batcher. If it throws, the batch is kept, and the next call to the batcher offers it again.
  using Sink = std::function<void(Bytes frame)>;

  /// `on_wait` is for a call that waits while another thread is in the sink.
  explicit Batcher(Sink sink, const BatchLimits& limits = {}, OnWait on_wait = {});
  Batcher(Batcher&&) noexcept;
  Batcher& operator=(Batcher&&) = delete;
  /// Closes it. Only `close` can report a sink that fails.
  ~Batcher();

  /// If it throws, this message was not taken.
  void add(std::uint16_t type, Bytes message);
  void flush();
  /// Flushes, and takes no more.
  void close();

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// The messages of a batch, as views into it. Throws `FrameError`.
[[nodiscard]] std::vector<Frame> unbatch(Bytes frame);

}  // namespace fullwarp::link
