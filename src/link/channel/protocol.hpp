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
#include "link/fork.hpp"

// How processes find a channel, and what they tell each other on its socket. The socket has an abstract
// name, which ends with its process and leaves no file. A reader's leases end when its connection closes.
namespace fullwarp::link {

/// The version of the packets and of the shared memory's layout. Both ends must have the same.
inline constexpr std::uint64_t kChannelVersion = 2;

struct ConnectRequest {
  enum Purpose : std::uint8_t { kAttach, kStatus };

  std::uint64_t version = kChannelVersion, purpose = kAttach;
};

using GpuUuid = std::array<char, 48>;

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

[[nodiscard]] GpuUuid to_field(const std::string& uuid);
[[nodiscard]] std::string from_field(const GpuUuid& field);
[[nodiscard]] StatusReply to_reply(const ChannelStatus& status);

/// None of these sockets blocks. Each throws `InvalidInput` for a name that is not valid.
[[nodiscard]] CloseOnForkSocket listen_as(std::string_view name);
/// Not open if there is no such channel yet. Throws `Error` if another user has taken the name.
[[nodiscard]] CloseOnForkSocket connect_to(std::string_view name);

struct PeerCredentials {
  int pid = 0;
  bool is_same_user = false;
};

[[nodiscard]] PeerCredentials peer_of(const CloseOnForkSocket& socket);

/// Returns 0, or `errno`.
[[nodiscard]] int send_packet(const CloseOnForkSocket& socket, Bytes packet,
                              std::span<const int> descriptors = {});

struct ReceivedPacket {
  enum class Kind : std::uint8_t { packet, nothing_yet, hung_up };

  Kind kind = Kind::nothing_yet;
  bool has_expected_size = false;
  std::vector<Descriptor> descriptors{};
};

/// Waits for at most `wait`. Throws `Error` if this process has no room for the packet's descriptors.
[[nodiscard]] ReceivedPacket receive_packet(const CloseOnForkSocket& socket, std::span<std::byte> packet,
                                            std::chrono::milliseconds wait = {});

template <class Packet>
[[nodiscard]] Bytes bytes_of(const Packet& packet) {
  return std::as_bytes(std::span(&packet, 1));
}

template <class Packet>
[[nodiscard]] std::span<std::byte> writable_bytes_of(Packet& packet) {
  return std::as_writable_bytes(std::span(&packet, 1));
}

}  // namespace fullwarp::link
