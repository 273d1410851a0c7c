#pragma once

#include <memory>
#include <optional>

#include "fullwarp/core/device.hpp"

namespace fullwarp::measure {

/// `asked` if it exists; with none, the first GPU, else the CPU. Throws `Unsupported`.
[[nodiscard]] Device choose_device(std::optional<Device> asked);

/// A device to measure on. On a GPU it stays current, with a stream of its own, while this lives.
class ActiveDevice {
 public:
  /// `threads` is for the CPU; 0 takes every usable core.
  explicit ActiveDevice(Device device, int threads = 0);

  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] Stream stream() const { return stream_; }
  [[nodiscard]] int threads() const { return threads_; }
  void synchronize() const;

 private:
  Device device_;
  int threads_;
  Stream stream_ = nullptr;
  /// Of a type that a build without CUDA does not have.
  std::shared_ptr<void> gpu_state_;
};

}  // namespace fullwarp::measure
