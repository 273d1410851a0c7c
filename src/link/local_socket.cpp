#include "link/local_socket.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "base/text.hpp"

namespace fullwarp::link {
namespace {

constexpr std::size_t kMostDescriptors = 3;

struct SocketAddress {
  SocketAddress(const SocketKind& kind, std::string_view name) {
    kind.check_name(name);
    const std::string path = kind.prefix().append(name);
    std::ranges::copy(path, address.sun_path + 1);
    size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + path.size());
  }

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX, {}};
  socklen_t size = 0;
};

CloseOnForkDescriptor new_socket() {
  CloseOnForkDescriptor socket(
      [] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  if (!socket.is_open()) throw Error(std::string("cannot open a socket: ") + std::strerror(errno));
  return socket;
}

}  // namespace

std::string SocketKind::prefix() const { return fmt::format("{}/{}/", folder, ::geteuid()); }

void SocketKind::check_name(std::string_view name) const {
  // With a folder of 15 bytes and any user's number, that fills an address.
  constexpr std::size_t kLongest = 80;
  if (name.empty() || name.size() > kLongest || printable(name) != name ||
      name.find_first_of(" @") != std::string_view::npos)
    throw InvalidInput(
        fmt::format("{} cannot name a {}. Use 1 to {} bytes, with no space, @ or control character",
                    quote(name), noun, kLongest));
}

CloseOnForkDescriptor SocketKind::try_to_listen(std::string_view name) const {
  const SocketAddress address(*this, name);
  CloseOnForkDescriptor socket = new_socket();
  if (::bind(socket.get(), address.get(), address.size) == 0 && ::listen(socket.get(), SOMAXCONN) == 0)
    return socket;
  if (errno == EADDRINUSE) return {};
  throw Error(fmt::format("cannot open the {} {}: {}", noun, quote(name), std::strerror(errno)));
}

CloseOnForkDescriptor SocketKind::connect(std::string_view name) const {
  const SocketAddress address(*this, name);
  CloseOnForkDescriptor socket = new_socket();
  if (::connect(socket.get(), address.get(), address.size) != 0) {
    if (errno == ECONNREFUSED || errno == EAGAIN || errno == ENOENT) return {};
    throw Error(fmt::format("cannot reach the {} {}: {}", noun, quote(name), std::strerror(errno)));
  }
  if (!peer_of(socket).is_same_user)
    throw Error(fmt::format("another user has taken the {} name {}", noun, quote(name)));
  return socket;
}

CloseOnForkDescriptor accept_from(const CloseOnForkDescriptor& listener) {
  return CloseOnForkDescriptor(
      [&] { return ::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
}

PeerCredentials peer_of(const CloseOnForkDescriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return {};
  return {peer.pid, peer.uid == ::geteuid()};
}

int send_packet(const CloseOnForkDescriptor& socket, Bytes packet, std::span<const int> descriptors) {
  iovec data{const_cast<std::byte*>(packet.data()), packet.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostDescriptors * sizeof(int))> control{};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  if (!descriptors.empty()) {
    message.msg_control = control.data();
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
  }
  return ::sendmsg(socket.get(), &message, MSG_NOSIGNAL) < 0 ? errno : 0;
}

ReceivedPacket receive_packet(const CloseOnForkDescriptor& socket, std::span<std::byte> packet,
                              std::chrono::milliseconds wait) {
  pollfd readable{socket.get(), POLLIN, 0};
  if (wait.count() > 0) ::poll(&readable, 1, static_cast<int>(wait.count()));
  iovec data{packet.data(), packet.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostDescriptors * sizeof(int))> control{};
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  const ssize_t size = ::recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return {};
  if (size <= 0) return {ReceivedPacket::Kind::hung_up};

  ReceivedPacket received{ReceivedPacket::Kind::packet, static_cast<std::size_t>(size) == packet.size() &&
                                                            (message.msg_flags & MSG_TRUNC) == 0};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&message); rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = 0; at < rights->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(rights) + at, sizeof descriptor);
      received.descriptors.emplace_back(descriptor);
    }
  }
  if ((message.msg_flags & MSG_CTRUNC) != 0)
    throw Error("this process has too many open files to take the shared memory. Raise `ulimit -n`");
  return received;
}

}  // namespace fullwarp::link
