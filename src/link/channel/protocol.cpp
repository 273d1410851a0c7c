#include "link/channel/protocol.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <set>

#include "base/files.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace fullwarp::link {
namespace {

constexpr std::size_t kMostDescriptors = 3;

std::string socket_prefix() { return fmt::format("fullwarp-link/{}/", ::geteuid()); }

struct SocketName {
  explicit SocketName(std::string_view name) {
    constexpr std::size_t kLongest = 80;
    if (name.empty() || name.size() > kLongest || printable(name) != name ||
        name.find_first_of(" @") != std::string_view::npos)
      throw InvalidInput(
          fmt::format("{} cannot name a channel. Use 1 to {} bytes, with no space, @ or control character",
                      quote(name), kLongest));
    const std::string path = socket_prefix().append(name);
    std::ranges::copy(path, address.sun_path + 1);
    size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + path.size());
  }

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX, {}};
  socklen_t size = 0;
};

CloseOnForkSocket new_socket() {
  CloseOnForkSocket socket(
      [] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  if (!socket.is_open()) throw Error(std::string("cannot open a socket: ") + std::strerror(errno));
  return socket;
}

std::optional<ChannelStatus> ask_status(const std::string& name) {
  const CloseOnForkSocket socket = connect_to(name);
  if (!socket.is_open() ||
      send_packet(socket, bytes_of(ConnectRequest{.purpose = ConnectRequest::kStatus})) != 0)
    return std::nullopt;
  StatusReply reply;
  const ReceivedPacket received = receive_packet(socket, writable_bytes_of(reply), std::chrono::seconds(1));
  if (received.kind == ReceivedPacket::Kind::hung_up) return std::nullopt;
  ChannelStatus status{name, peer_of(socket).pid};
  if (!received.has_expected_size || reply.version != kChannelVersion) return status;
  status.delivery = reply.is_queue != 0 ? Delivery::queue : Delivery::broadcast;
  status.gpu_uuid = from_field(reply.gpu_uuid);
  for (std::size_t i = 0; i < std::min<std::size_t>(reply.reader_count, kMostReaders); ++i)
    status.readers.push_back({static_cast<int>(reply.pids[i]), reply.held[i]});
  status.published = reply.published;
  status.in_flight = reply.in_flight;
  status.abandoned = reply.abandoned;
  status.missed = reply.missed;
  status.pool = reply.pool;
  return status;
}

}  // namespace

GpuUuid to_field(const std::string& uuid) {
  GpuUuid field{};
  uuid.copy(field.data(), field.size());
  return field;
}

std::string from_field(const GpuUuid& field) { return {field.begin(), std::ranges::find(field, '\0')}; }

StatusReply to_reply(const ChannelStatus& status) {
  StatusReply reply{.is_queue = status.delivery == Delivery::queue ? 1U : 0U,
                    .published = status.published,
                    .in_flight = status.in_flight,
                    .abandoned = status.abandoned,
                    .missed = status.missed,
                    .pool = status.pool,
                    .gpu_uuid = to_field(status.gpu_uuid)};
  for (const ChannelStatus::Reader& reader : status.readers) {
    reply.pids.at(reply.reader_count) = static_cast<std::uint64_t>(reader.pid);
    reply.held.at(reply.reader_count++) = reader.held;
  }
  return reply;
}

CloseOnForkSocket listen_as(std::string_view name) {
  const SocketName address(name);
  CloseOnForkSocket socket = new_socket();
  if (::bind(socket.get(), address.get(), address.size) == 0 && ::listen(socket.get(), SOMAXCONN) == 0)
    return socket;
  if (errno == EADDRINUSE)
    throw InvalidInput(
        fmt::format("the channel {} has a publisher already. `fullwarp link status` shows it", quote(name)));
  throw Error(fmt::format("cannot open the channel {}: {}", quote(name), std::strerror(errno)));
}

CloseOnForkSocket connect_to(std::string_view name) {
  const SocketName address(name);
  CloseOnForkSocket socket = new_socket();
  if (::connect(socket.get(), address.get(), address.size) != 0) {
    if (errno == ECONNREFUSED || errno == EAGAIN || errno == ENOENT) return {};
    throw Error(fmt::format("cannot reach the channel {}: {}", quote(name), std::strerror(errno)));
  }
  if (!peer_of(socket).is_same_user)
    throw Error(fmt::format("another user has taken the channel name {}", quote(name)));
  return socket;
}

PeerCredentials peer_of(const CloseOnForkSocket& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return {};
  return {peer.pid, peer.uid == ::geteuid()};
}

int send_packet(const CloseOnForkSocket& socket, Bytes packet, std::span<const int> descriptors) {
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

ReceivedPacket receive_packet(const CloseOnForkSocket& socket, std::span<std::byte> packet,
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
    throw Error("this process has too many open files to take the channel's memory. Raise `ulimit -n`");
  return received;
}

std::vector<ChannelStatus> list_channels() {
  const std::string sockets = read_file("/proc/net/unix", kGiB);
  const std::string marker = " @" + socket_prefix();
  std::set<std::string> names;
  for (const std::string_view line : split(sockets, '\n')) {
    if (const std::size_t at = line.find(marker); at != std::string_view::npos)
      names.emplace(line.substr(at + marker.size()));
  }
  std::vector<ChannelStatus> channels;
  for (const std::string& name : names) {
    try {
      if (std::optional<ChannelStatus> status = ask_status(name)) channels.push_back(std::move(*status));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): anyone can bind such a name, and it is then not
                              // ours.
    }
  }
  return channels;
}

}  // namespace fullwarp::link
