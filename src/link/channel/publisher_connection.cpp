#include "link/channel/publisher_connection.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "base/text.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/virtual_memory.hpp"
#include "link/channel/wait_limits.hpp"
#include "link/wire/cursor.hpp"

namespace fullwarp::link {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kAddressSpaceBytes = std::uint64_t{1} << 47;

void check_reply(std::string_view name, const AttachReply& reply, const ReceivedPacket& received) {
  if (reply.version != kChannelVersion)
    throw Unsupported(fmt::format(
        "the channel {} speaks version {}, and this fullwarp version {}. Use one release for both",
        quote(name), reply.version, kChannelVersion));
  if (received.has_expected_size && reply.reader_id == kMostReaders)
    throw Error(
        fmt::format("the channel {} has {} readers already, which is its limit", quote(name), kMostReaders));
  // The control block, the manifests and the pool. A GPU's pool comes later, chunk by chunk.
  const std::size_t descriptors = reply.gpu_uuid[0] == '\0' ? 3 : 2;
  if (!received.has_expected_size || reply.reader_id > kMostReaders || reply.depth < 1 ||
      reply.depth > kMostDepth || reply.pool_bytes > kAddressSpaceBytes ||
      received.descriptors.size() != descriptors)
    refuse_malformed(fmt::format("the publisher of {} sent a reply that is not valid", quote(name)));
}

/// The socket is not open if the channel has no publisher.
CloseOnForkDescriptor request_attach(std::string_view name) {
  CloseOnForkDescriptor socket = connect_to(name);
  if (socket.is_open() && send_packet(socket, bytes_of(ConnectRequest{})) != 0) return {};
  return socket;
}

}  // namespace

std::unique_ptr<PublisherConnection> PublisherConnection::open(std::string_view name, Timeout timeout,
                                                               const OnWait& on_wait) {
  const Deadline deadline = deadline_after(timeout.value_or(wait_limits.first_peer));
  CloseOnForkDescriptor socket;
  // Even with no time to wait, a publisher that is there gets the time to answer.
  Deadline answer_by;
  for (std::chrono::milliseconds delay = 1ms;; delay = std::min(2 * delay, 50ms)) {
    if (!socket.is_open()) {
      socket = request_attach(name);
      answer_by = Clock::now() + 1s;
    }
    if (socket.is_open()) {
      AttachReply reply;
      ReceivedPacket received = receive_packet(socket, writable_bytes_of(reply), 50ms);
      if (received.kind == ReceivedPacket::Kind::packet) {
        check_reply(name, reply, received);
        return std::make_unique<PublisherConnection>(std::move(socket), reply, received.descriptors);
      }
      // The publisher closed before it had replied. Another may take the name.
      if (received.kind == ReceivedPacket::Kind::hung_up) socket = {};
    }
    if (Clock::now() >= (socket.is_open() ? std::max(deadline, answer_by) : deadline))
      throw TimedOut(fmt::format("the channel {} {}. Check its name, or give a longer timeout", quote(name),
                                 socket.is_open() ? "does not answer" : "has no publisher"));
    if (on_wait) on_wait();
    if (!socket.is_open()) std::this_thread::sleep_until(std::min(deadline, Clock::now() + delay));
  }
}

PublisherConnection::PublisherConnection(CloseOnForkDescriptor socket, const AttachReply& reply,
                                         std::span<Descriptor> descriptors)
    : socket_(std::move(socket)),
      reply_(reply),
      control_file_(descriptors[0], ControlBlock::size_for(reply.depth)),
      manifests_(descriptors[1], reply.manifests_bytes),
      control_(control_file_.base(), reply.depth) {
  const std::string uuid = from_field(reply.gpu_uuid);
  if (uuid.empty()) {
    pool_ = {host_pool_.emplace(descriptors[2], reply.pool_bytes).base(), Device::cpu(), reply.pool_bytes};
    pool_file_ = std::make_shared<Descriptor>(std::move(descriptors[2]));
    return;
  }
  pool_.device = device_with(uuid, "the channel");
  if constexpr (gpu::kBuiltWithCuda) {
    gpu_pool_ = std::make_shared<gpu::VirtualRange>(pool_.device.index, reply.pool_bytes);
    pool_.base = gpu_pool_->base();
  }
  read_socket();
}

Bytes PublisherConnection::manifest_at(std::uint64_t offset, std::uint64_t bytes) const {
  ReadCursor cursor({manifests_.base(), manifests_.size()});
  static_cast<void>(cursor.take(offset));
  return cursor.take(bytes);
}

void PublisherConnection::read_socket() {
  while (!has_hung_up_) {
    ChunkNotice notice;
    const ReceivedPacket received = receive_packet(socket_, writable_bytes_of(notice));
    has_hung_up_ = received.kind == ReceivedPacket::Kind::hung_up;
    if (received.kind != ReceivedPacket::Kind::packet) return;
    if (!gpu_pool_ || !received.has_expected_size || received.descriptors.size() != 1)
      refuse_malformed("the publisher sent a packet that is not valid");
    if constexpr (gpu::kBuiltWithCuda) {
      gpu_pool_->import_chunk(received.descriptors[0].get(), notice.bytes);
      pool_.mapped_bytes = gpu_pool_->mapped_bytes();
    }
  }
}

}  // namespace fullwarp::link
