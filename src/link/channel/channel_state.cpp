#include "link/channel/channel_state.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "base/units.hpp"
#include "device/gpu/device.hpp"

namespace fullwarp::link {
namespace {

/// These reserve addresses. Memory is backed only as it is used.
constexpr std::size_t kMostManifestBytes = 256 * kMiB, kDefaultPoolCapacity = 8 * kGiB;

std::size_t checked_depth(std::size_t depth) {
  if (depth < 1 || depth > kMostDepth)
    throw InvalidInput(fmt::format("a channel's depth must be from 1 to {}", kMostDepth));
  return depth;
}

}  // namespace

ChannelState::ChannelState(std::string_view channel_name, const ChannelOptions& options)
    : name(channel_name),
      delivery(options.delivery),
      shared_writes(options.shared_writes),
      on_wait(options.on_wait),
      pool(PoolState::make(
          {options.device, options.initial_bytes, options.max_bytes.value_or(kDefaultPoolLimit)},
          /*is_shareable=*/true, options.max_bytes ? 0 : kDefaultPoolCapacity)),
      manifests(PoolState::make({.max_bytes = kMostManifestBytes}, /*is_shareable=*/true)),
      pool_capacity(options.max_bytes ? pool->statistics().max_bytes : kDefaultPoolCapacity),
      gpu_uuid(options.device.is_cuda() ? gpu::properties(options.device.index).uuid : ""),
      control_file(ControlBlock::size_for(checked_depth(options.depth))),
      control(control_file.base(), options.depth),
      leases(control, delivery) {
  control_file.back(0, control_file.size());
}

ChannelStatus ChannelState::status() {
  next_buffer.reset();
  leases.collect();
  ChannelStatus status{.name = name,
                       .pid = ::getpid(),
                       .delivery = delivery,
                       .gpu_uuid = gpu_uuid,
                       .pool = pool->statistics()};
  leases.describe(status);
  return status;
}

}  // namespace fullwarp::link
