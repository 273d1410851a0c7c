#include "link/channel/hub.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "base/units.hpp"
#include "device/gpu/device.hpp"

namespace fullwarp::link {
namespace {

/// Only addresses, until they are used.
constexpr std::size_t kMostNoteBytes = 256 * kMiB, kDefaultPoolCapacity = 8 * kGiB;

std::size_t checked_depth(std::size_t depth) {
  if (depth < 1 || depth > kMostDepth)
    throw InvalidInput(fmt::format("a channel's depth must be from 1 to {}", kMostDepth));
  return depth;
}

}  // namespace

Hub::Hub(std::string_view channel_name, const ChannelOptions& options)
    : name(channel_name),
      delivery(options.delivery),
      shared_writes(options.shared_writes),
      pool(PoolState::make(
          {options.device, options.initial_bytes, options.max_bytes.value_or(kDefaultPoolLimit)},
          /*is_shareable=*/true, options.max_bytes ? 0 : kDefaultPoolCapacity)),
      notes(PoolState::make({.max_bytes = kMostNoteBytes}, /*is_shareable=*/true)),
      pool_capacity(options.max_bytes ? pool->statistics().max_bytes : kDefaultPoolCapacity),
      gpu_uuid(options.device.is_cuda() ? gpu::properties(options.device.index).uuid : ""),
      board_file(Board::size_for(checked_depth(options.depth))),
      board(board_file.base(), options.depth),
      ledger(board, delivery) {
  board_file.back(0, board_file.size());
}

ChannelStatus Hub::status() {
  ledger.collect();
  ChannelStatus status{.name = name,
                       .pid = ::getpid(),
                       .delivery = delivery,
                       .gpu_uuid = gpu_uuid,
                       .pool = pool->statistics()};
  ledger.describe(status);
  return status;
}

}  // namespace fullwarp::link
