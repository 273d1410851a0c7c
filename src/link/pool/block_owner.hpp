#pragma once

#include <mutex>
#include <vector>

#include "fullwarp/link/pool.hpp"

namespace fullwarp::link {

/// A packed tensor that owns the block.
[[nodiscard]] Tensor tensor_in(Block block, ElementType type, Device device, const Extents& shape,
                               Stream stream);

/// The owner of such a tensor.
class BlockOwner final : public Owner {
 public:
  BlockOwner(Block block, Device device, Stream stream)
      : block_(std::move(block)), device_(device), stream_(stream) {}

  /// It also holds that stream back until the memory is free on its own.
  void used_on(Stream stream) override;

  [[nodiscard]] const Block& block() const { return block_; }
  /// Adds those that it has been used on, and that `streams` lacks.
  void add_streams_to(std::vector<Stream>& streams);

 private:
  Block block_;
  Device device_;
  Stream stream_;
  std::mutex mutex_;
  std::vector<Stream> others_;
};

}  // namespace fullwarp::link
