#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fullwarp/link/channel.hpp"
#include "link/channel/control_block.hpp"
#include "link/gpu_uuid.hpp"
#include "link/local_socket.hpp"

// How processes find a channel, and what they tell each other on its socket. A reader's leases end when its
// connection closes.
namespace fullwarp::link {

/// The version of the packets and of the shared memory's layout. Both ends must have the same.
inline constexpr std::uint64_t kChannelVersion = 3;

struct ConnectRequest {
  enum Purpose : std::uint8_t { kAttach, kStatus };

  std::uint64_t version = kChannelVersion, purpose = kAttach;
};

/// It carries the descriptors of the control block, the manifests and, on the CPU, the pool.
struct AttachReply {
  std::uint64_t version = kChannelVersion;
  /// `kMostReaders` if the channel is full.
  std::uint64_t reader_id = kMostReaders;
  std::uint64_t is_queue = 0, shared_writes = 0, depth = 0, first_sequence = 0, manifests_bytes = 0,
                pool_bytes = 0;
  GpuUuid gpu_uuid{};
};

/// It carries the descriptor of the next chunk of a GPU's pool, and comes before any message that uses it.
struct ChunkNotice {
  std::uint64_t bytes = 0;
};

struct StatusReply {
  std::uint64_t version = kChannelVersion;
  std::uint64_t is_queue = 0, published = 0, in_flight = 0, abandoned = 0, missed = 0, reader_count = 0;
  PoolStatistics pool{};
  GpuUuid gpu_uuid{};
  std::array<std::uint64_t, kMostReaders> pids{}, held{};
};

[[nodiscard]] StatusReply to_reply(const ChannelStatus& status);

/// Each throws `InvalidInput` for a name that is not valid.
[[nodiscard]] CloseOnForkDescriptor listen_as(std::string_view name);
/// Not open if there is no such channel yet. Throws `Error` if another user has taken the name.
[[nodiscard]] CloseOnForkDescriptor connect_to(std::string_view name);

}  // namespace fullwarp::link
