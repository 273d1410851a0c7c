#pragma once

#include <memory>

#include "device/gpu/stream.hpp"

// Ordering between streams, and between a stream and the host.
namespace fullwarp::gpu {

/// Whether it is being captured into a graph.
[[nodiscard]] bool is_capturing(Stream stream);

/// Whether all its work has ended. It must not be capturing.
[[nodiscard]] bool is_idle(int device, Stream stream);

/// A point in the work of one device, for the host or a stream to wait for.
class OrderingEvent {
 public:
  explicit OrderingEvent(int device);

  void place_after(Stream stream);
  /// After the work of every stream, also of those that have been destroyed. A driver older than 555 cannot
  /// mark that, so the host then waits for it here.
  void place_after_everything();

  void hold_back(Stream stream) const;
  void wait() const;

 private:
  int device_;
  std::unique_ptr<CUevent_st, Destroy> event_;
};

}  // namespace fullwarp::gpu
