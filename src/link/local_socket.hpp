#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fullwarp/link/frame.hpp"
#include "link/fork.hpp"

// Sockets between one user's processes. Each has an abstract name, which ends with its process and leaves no
// file. None of them blocks.
namespace fullwarp::link {

/// A set of names. Its functions throw `InvalidInput` for a name that is not valid.
struct SocketKind {
  std::string_view folder;
  /// What has such a name, for errors.
  std::string_view noun;

  [[nodiscard]] std::string prefix() const;
  void check_name(std::string_view name) const;
  /// Not open if the name is taken.
  [[nodiscard]] CloseOnForkDescriptor try_to_listen(std::string_view name) const;
  /// Not open if nobody listens. Throws `Error` if another user has taken the name.
  [[nodiscard]] CloseOnForkDescriptor connect(std::string_view name) const;
};

/// Not open if there is no connection, or no room for another file.
[[nodiscard]] CloseOnForkDescriptor accept_from(const CloseOnForkDescriptor& listener);

struct PeerCredentials {
  int pid = 0;
  bool is_same_user = false;
};

[[nodiscard]] PeerCredentials peer_of(const CloseOnForkDescriptor& socket);

/// Returns 0, or `errno`.
[[nodiscard]] int send_packet(const CloseOnForkDescriptor& socket, Bytes packet,
                              std::span<const int> descriptors = {});

struct ReceivedPacket {
  enum class Kind : std::uint8_t { packet, nothing_yet, hung_up };

  Kind kind = Kind::nothing_yet;
  bool has_expected_size = false;
  std::vector<Descriptor> descriptors{};
};

/// Waits for at most `wait`. Throws `Error` if this process has no room for the packet's descriptors.
[[nodiscard]] ReceivedPacket receive_packet(const CloseOnForkDescriptor& socket, std::span<std::byte> packet,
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
