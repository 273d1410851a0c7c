#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "fullwarp/core/device.hpp"

namespace fullwarp::gpu {

/// NCCL's ranks for some GPUs of this process. The first one made sets NCCL's logging for the process.
class Communicators {
 public:
  struct Rank {
    const void* input;
    void* output;
    Stream stream;
  };

  /// Throws `Unsupported` if NCCL cannot be loaded.
  explicit Communicators(std::span<const int> devices);
  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;
  ~Communicators();

  /// Queues a sum of 32-bit integers, which is exact in any order.
  void all_reduce(std::span<const Rank> ranks, std::size_t count) const;

  /// What NCCL has logged since these were made. Only its log tells which transport it took.
  [[nodiscard]] std::string log() const;

 private:
  std::size_t log_start_;
  std::vector<void*> handles_;
};

}  // namespace fullwarp::gpu
