#include "link/pool/block_owner.hpp"

#include <algorithm>

#include "device/gpu/build_info.hpp"
#include "device/gpu/ordering.hpp"

namespace fullwarp::link {

Tensor tensor_in(Block block, DType type, Device device, const Extents& shape, Stream stream) {
  void* data = block.data();
  return {data,
          type,
          device,
          shape,
          packed_strides(shape),
          std::make_shared<BlockOwner>(std::move(block), device, stream)};
}

void BlockOwner::used_on(Stream stream) {
  const std::scoped_lock lock(mutex_);
  if (!device_.is_cuda() || stream == stream_) return;
  if constexpr (gpu::kBuiltWithCuda) {
    gpu::OrderingEvent mark(device_.index);
    mark.place_after(stream_);
    gpu::is_capturing(stream) ? mark.wait() : mark.hold_back(stream);
  }
  block_.used_on(stream);
  if (std::ranges::count(others_, stream) == 0) others_.push_back(stream);
}

void BlockOwner::add_streams_to(std::vector<Stream>& streams) {
  const std::scoped_lock lock(mutex_);
  const auto add = [&](Stream stream) {
    if (std::ranges::count(streams, stream) == 0) streams.push_back(stream);
  };
  add(stream_);
  std::ranges::for_each(others_, add);
}

}  // namespace fullwarp::link
