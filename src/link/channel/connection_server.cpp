#include "link/channel/connection_server.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <vector>

#include "base/failure.hpp"
#include "base/files.hpp"

namespace fullwarp::link {
namespace {

using namespace std::chrono_literals;

/// A dead reader's kernels may still write to what it held. So that memory is reused only after a delay,
/// which counts from the process's full exit or, where that cannot be seen, from the closing of its socket.
constexpr std::chrono::milliseconds kGraceAfterExit = 100ms, kGraceAfterHangUp = 5s;
/// No descriptor signals a full exit, or that another file can be opened, so both are polled for.
constexpr int kPollMs = 20;

/// A dying process's sockets close first. The driver ends its kernels later, but before it has fully exited.
bool has_fully_exited(int pid) {
  if (pid == 0) return false;
  const std::string status = read_system_file(fmt::format("/proc/{}/status", pid)).value_or("");
  return status.empty() ||
         (status.find("State:\tZ") != std::string::npos && status.find("Threads:\t1\n") != std::string::npos);
}

}  // namespace

ConnectionServer::ConnectionServer(ChannelState& channel, CloseOnForkDescriptor listener)
    : channel_(channel), listener_(std::move(listener)), stop_(::eventfd(0, EFD_CLOEXEC)) {
  if (!stop_.is_open()) throw Error(std::string("cannot open the channel: ") + std::strerror(errno));
  thread_ = std::thread([this] { serve(); });
}

ConnectionServer::~ConnectionServer() {
  ::eventfd_write(stop_.get(), 1);
  thread_.join();
}

void ConnectionServer::serve() {
  // Only this thread changes the list, so it may read it without the mutex.
  for (bool is_out_of_files = false;;) {
    std::vector<pollfd> watched{{stop_.get(), POLLIN, 0},
                                {is_out_of_files ? -1 : listener_.get(), POLLIN, 0}};
    bool must_poll = std::exchange(is_out_of_files, false);
    for (const ReaderConnection& connection : connections_) {
      watched.push_back({connection.remove_at ? -1 : connection.socket.get(), POLLIN, 0});
      must_poll = must_poll || connection.remove_at;
    }
    ::poll(watched.data(), watched.size(), must_poll ? kPollMs : -1);
    if (watched[0].revents != 0) return;

    const std::scoped_lock lock(channel_.mutex);
    auto next = connections_.begin();
    for (const pollfd& state : std::span(watched).subspan(2))
      next = service(*next, state.revents != 0) ? std::next(next) : connections_.erase(next);
    if (watched[1].revents == 0) continue;
    CloseOnForkDescriptor socket = accept_from(listener_);
    is_out_of_files = !socket.is_open();
    if (const PeerCredentials peer = peer_of(socket); peer.is_same_user)
      connections_.push_back({std::move(socket), peer.pid});
  }
}

bool ConnectionServer::service(ReaderConnection& connection, bool is_readable) {
  bool is_open = true;
  // After an error the socket is closed, and the reader reports that.
  if (is_readable && attempt([&] { is_open = handle_request(connection); })) is_open = false;
  if (!connection.reader_id) return is_open;
  const std::size_t reader = *connection.reader_id;
  if (!is_open) {
    ::shutdown(connection.socket.get(), SHUT_RDWR);
    channel_.leases.stop_serving(reader);
    const bool may_be_writing = !channel_.gpu_uuid.empty() && channel_.control.reader(reader).has_left == 0;
    connection.remove_at = Clock::now() + (may_be_writing ? kGraceAfterHangUp : 0ms);
  }
  if (!connection.remove_at) return true;
  if (*connection.remove_at > Clock::now() + kGraceAfterExit && has_fully_exited(connection.pid))
    connection.remove_at = Clock::now() + kGraceAfterExit;
  if (*connection.remove_at > Clock::now()) return true;
  channel_.leases.remove_reader(reader);
  channel_.control.signals().to_publisher.notify();
  return false;
}

bool ConnectionServer::handle_request(ReaderConnection& connection) {
  ConnectRequest request;
  const ReceivedPacket received = receive_packet(connection.socket, writable_bytes_of(request));
  if (received.kind != ReceivedPacket::Kind::packet)
    return received.kind == ReceivedPacket::Kind::nothing_yet;
  if (connection.reader_id) return true;
  if (!received.has_expected_size || request.version != kChannelVersion) {
    static_cast<void>(send_packet(connection.socket, bytes_of(kChannelVersion)));
    return false;
  }
  if (request.purpose == ConnectRequest::kAttach) return attach_reader(connection);
  static_cast<void>(send_packet(connection.socket, bytes_of(to_reply(channel_.status()))));
  return false;
}

bool ConnectionServer::attach_reader(ReaderConnection& connection) {
  const Descriptor manifests = channel_.manifests->share_whole();
  const Descriptor pool = channel_.gpu_uuid.empty() ? channel_.pool->share_whole() : Descriptor();
  const std::array descriptors{channel_.control_file.descriptor(), manifests.get(), pool.get()};
  connection.reader_id = channel_.leases.add_reader(connection.pid);
  const AttachReply reply{.reader_id = connection.reader_id.value_or(kMostReaders),
                          .is_queue = channel_.delivery == Delivery::queue ? 1U : 0U,
                          .shared_writes = channel_.shared_writes ? 1U : 0U,
                          .depth = channel_.control.depth(),
                          .first_sequence = channel_.leases.first_sequence(),
                          .manifests_bytes = channel_.manifests->statistics().max_bytes,
                          .pool_bytes = channel_.pool_capacity,
                          .gpu_uuid = to_field(channel_.gpu_uuid)};
  // A reader that got no id gets the reply too, so that it can report the limit.
  const int error =
      send_packet(connection.socket, bytes_of(reply), std::span(descriptors).first(pool.is_open() ? 3 : 2));
  if (error != 0 || !connection.reader_id) return false;
  send_chunks(connection);
  channel_.control.signals().to_publisher.notify();
  return true;
}

void ConnectionServer::send_chunks(ReaderConnection& connection) {
  if (channel_.gpu_uuid.empty()) return;
  while (const auto chunk = channel_.pool->share_chunk(connection.chunks_sent)) {
    const int error = send_packet(connection.socket, bytes_of(ChunkNotice{chunk->bytes}),
                                  std::array{chunk->descriptor.get()});
    if (error == EPIPE || error == ECONNRESET) return;
    if (error != 0)
      throw Error(fmt::format("cannot pass the channel's memory to process {}: {}", connection.pid,
                              std::strerror(error)));
    ++connection.chunks_sent;
  }
}

void ConnectionServer::share_new_chunks() {
  for (ReaderConnection& connection : connections_) {
    if (connection.reader_id && !connection.remove_at) send_chunks(connection);
  }
}

}  // namespace fullwarp::link
