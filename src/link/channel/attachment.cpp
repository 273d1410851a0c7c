#include "link/channel/attachment.hpp"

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

void check_welcome(std::string_view name, const Welcome& welcome, const Received& received) {
  if (welcome.version != kChannelVersion)
    throw Unsupported(fmt::format(
        "the channel {} speaks version {}, and this fullwarp version {}. Use one release for both",
        quote(name), welcome.version, kChannelVersion));
  if (received.has_expected_size && welcome.seat == kMostReaders)
    throw Error(
        fmt::format("the channel {} has {} readers already, which is its limit", quote(name), kMostReaders));
  // The board, the notes and the pool. A GPU's pool comes later, chunk by chunk.
  const std::size_t descriptors = welcome.gpu_uuid[0] == '\0' ? 3 : 2;
  if (!received.has_expected_size || welcome.seat > kMostReaders || welcome.depth < 1 ||
      welcome.depth > kMostDepth || welcome.pool_bytes > kAddressSpaceBytes ||
      received.descriptors.size() != descriptors)
    refuse_malformed(fmt::format("the publisher of {} sent a welcome that is not valid", quote(name)));
}

/// Not open if nobody is there.
PrivateSocket greet(std::string_view name) {
  PrivateSocket socket = connect_to(name);
  if (socket.is_open() && send_packet(socket, bytes_of(Greeting{})) != 0) return {};
  return socket;
}

/// Processes number their GPUs differently.
Device device_with(const std::string& uuid) {
  const gpu::Inventory& inventory = gpu::inventory();
  const auto found = std::ranges::find(inventory.devices, uuid, &gpu::Properties::uuid);
  if (found != inventory.devices.end())
    return Device::cuda(static_cast<int>(found - inventory.devices.begin()));
  throw Unsupported(
      fmt::format("the channel is on {}, which this process cannot see: {}", printable(uuid),
                  inventory.devices.empty() ? inventory.why_empty : "add it to CUDA_VISIBLE_DEVICES"));
}

}  // namespace

std::unique_ptr<Attachment> Attachment::open(std::string_view name, Timeout timeout, const OnWait& on_wait) {
  const Deadline deadline = deadline_after(timeout.value_or(wait_limits.first_peer));
  PrivateSocket socket;
  // Even with no time to wait, a publisher that is there gets the time to answer.
  Deadline answer_by;
  for (std::chrono::milliseconds nap = 1ms;; nap = std::min(2 * nap, 50ms)) {
    if (!socket.is_open()) {
      socket = greet(name);
      answer_by = Clock::now() + 1s;
    }
    if (socket.is_open()) {
      Welcome welcome;
      Received received = receive_packet(socket, space_of(welcome), 50ms);
      if (received.kind == Received::Kind::packet) {
        check_welcome(name, welcome, received);
        return std::make_unique<Attachment>(std::move(socket), welcome, received.descriptors);
      }
      // It closed before it had let us in. Another may take its place.
      if (received.kind == Received::Kind::hung_up) socket = {};
    }
    if (Clock::now() >= (socket.is_open() ? std::max(deadline, answer_by) : deadline))
      throw TimedOut(fmt::format("the channel {} {}. Check its name, or give a longer timeout", quote(name),
                                 socket.is_open() ? "does not answer" : "has no publisher"));
    if (on_wait) on_wait();
    if (!socket.is_open()) std::this_thread::sleep_until(std::min(deadline, Clock::now() + nap));
  }
}

Attachment::Attachment(PrivateSocket socket, const Welcome& welcome, std::span<Descriptor> descriptors)
    : socket_(std::move(socket)),
      welcome_(welcome),
      board_file_(descriptors[0], Board::size_for(welcome.depth)),
      notes_(descriptors[1], welcome.notes_bytes),
      board_(board_file_.base(), welcome.depth) {
  const std::string uuid = from_field(welcome.gpu_uuid);
  if (uuid.empty()) {
    pool_ = {host_pool_.emplace(descriptors[2], welcome.pool_bytes).base(), Device::cpu(),
             welcome.pool_bytes};
    pool_file_ = std::make_shared<Descriptor>(std::move(descriptors[2]));
    return;
  }
  pool_.device = device_with(uuid);
  if constexpr (gpu::kBuiltWithCuda) {
    gpu_pool_ = std::make_shared<gpu::VirtualRange>(pool_.device.index, welcome.pool_bytes);
    pool_.base = gpu_pool_->base();
  }
  read_socket();
}

Bytes Attachment::note_at(std::uint64_t offset, std::uint64_t bytes) const {
  ReadCursor cursor({notes_.base(), notes_.size()});
  static_cast<void>(cursor.take(offset));
  return cursor.take(bytes);
}

void Attachment::read_socket() {
  while (!has_hung_up_) {
    ChunkNotice notice;
    const Received received = receive_packet(socket_, space_of(notice));
    has_hung_up_ = received.kind == Received::Kind::hung_up;
    if (received.kind != Received::Kind::packet) return;
    if (!gpu_pool_ || !received.has_expected_size || received.descriptors.size() != 1)
      refuse_malformed("the publisher sent a packet that is not valid");
    if constexpr (gpu::kBuiltWithCuda) {
      gpu_pool_->import_chunk(received.descriptors[0].get(), notice.bytes);
      pool_.mapped_bytes = gpu_pool_->mapped_bytes();
    }
  }
}

}  // namespace fullwarp::link
