#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "link/channel/ledger.hpp"
#include "link/pool/pool_state.hpp"
#include "link/pool/shared_file.hpp"

namespace fullwarp::link {

/// With no limit given, a pool starts with this one, and no single tensor may be larger.
inline constexpr std::size_t kDefaultPoolLimit = std::size_t{1} << 30;

/// What a publisher and its porter both use.
struct Hub {
  Hub(std::string_view channel_name, const ChannelOptions& options);

  /// With the mutex held.
  [[nodiscard]] ChannelStatus status();

  const std::string name;
  const Delivery delivery;
  const bool shared_writes;
  /// For tensors; and, always on the CPU, for the notes that describe messages.
  const std::shared_ptr<PoolState> pool, notes;
  /// The most that the pool's limit can become.
  const std::size_t pool_capacity;
  const std::string gpu_uuid;
  SharedFile board_file;
  const Board board;

  std::mutex mutex;
  Ledger ledger;
};

}  // namespace fullwarp::link
