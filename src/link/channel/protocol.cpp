#include "link/channel/protocol.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/files.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace fullwarp::link {
namespace {

constexpr SocketKind kChannels{"fullwarp-link", "channel"};

std::optional<ChannelStatus> ask_status(const std::string& name) {
  const CloseOnForkDescriptor socket = connect_to(name);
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

CloseOnForkDescriptor listen_as(std::string_view name) {
  CloseOnForkDescriptor socket = kChannels.try_to_listen(name);
  if (!socket.is_open())
    throw InvalidInput(
        fmt::format("the channel {} has a publisher already. `fullwarp link status` shows it", quote(name)));
  return socket;
}

CloseOnForkDescriptor connect_to(std::string_view name) { return kChannels.connect(name); }

std::vector<ChannelStatus> list_channels() {
  const std::string sockets = read_file("/proc/net/unix", kGiB);
  const std::string marker = " @" + kChannels.prefix();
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
