#pragma once

#include <mutex>
#include <vector>

#include "fullwarp/link/pool.hpp"

namespace fullwarp::link {

/// A packed tensor that owns the block.
[[nodiscard]] Tensor tensor_in(Block block, DType type, Device device, const Extents& shape, Stream stream);

/// The owner of such a tensor.
class BlockOwner final : public Owner {
 public:
  BlockOwner(Block block, Device device, Stream stream)
      : block_(std::move(block)), device_(device), stream_(stream) {}

  /// Also makes that stream wait for the work that is queued on the block's own stream.
  void used_on(Stream stream) override;

  [[nodiscard]] const Block& block() const { return block_; }
  /// Adds the streams that the block has been used on, without duplicates.
  void add_streams_to(std::vector<Stream>& streams);

 private:
  Block block_;
  Device device_;
  Stream stream_;
  std::mutex mutex_;
  std::vector<Stream> others_;
};

}  // namespace fullwarp::link
