#include "link/channel/porter.hpp"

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

/// A dead reader's kernels may still write to what it held. That is reused so long after the process has
/// wholly exited; or, where that cannot be seen, so long after its socket closed.
constexpr std::chrono::milliseconds kGraceAfterExit = 100ms, kGraceAfterHangUp = 5s;
/// No descriptor announces such an exit, nor that there is room for another open file.
constexpr int kLookAgainMs = 20;

/// Its sockets close first, and the driver ends its kernels later, but before it has wholly exited.
bool has_wholly_exited(int pid) {
  if (pid == 0) return false;
  const std::string status = read_system_file(fmt::format("/proc/{}/status", pid)).value_or("");
  return status.empty() ||
         (status.find("State:\tZ") != std::string::npos && status.find("Threads:\t1\n") != std::string::npos);
}

}  // namespace

Porter::Porter(Hub& hub, PrivateSocket listener)
    : hub_(hub), listener_(std::move(listener)), stop_(::eventfd(0, EFD_CLOEXEC)) {
  if (!stop_.is_open()) throw Error(std::string("cannot open the channel: ") + std::strerror(errno));
  thread_ = std::thread([this] { serve(); });
}

Porter::~Porter() {
  ::eventfd_write(stop_.get(), 1);
  thread_.join();
}

void Porter::serve() {
  // Only this thread changes the list, so it may read it without the mutex.
  for (bool is_out_of_files = false;;) {
    std::vector<pollfd> watched{{stop_.get(), POLLIN, 0},
                                {is_out_of_files ? -1 : listener_.get(), POLLIN, 0}};
    bool must_look_again = std::exchange(is_out_of_files, false);
    for (const Visitor& visitor : visitors_) {
      watched.push_back({visitor.unseat_at ? -1 : visitor.socket.get(), POLLIN, 0});
      must_look_again = must_look_again || visitor.unseat_at;
    }
    ::poll(watched.data(), watched.size(), must_look_again ? kLookAgainMs : -1);
    if (watched[0].revents != 0) return;

    const std::scoped_lock lock(hub_.mutex);
    auto next = visitors_.begin();
    for (const pollfd& state : std::span(watched).subspan(2))
      next = attend(*next, state.revents != 0) ? std::next(next) : visitors_.erase(next);
    if (watched[1].revents == 0) continue;
    PrivateSocket socket(
        [&] { return ::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
    is_out_of_files = !socket.is_open();
    if (const Peer peer = peer_of(socket); peer.is_same_user)
      visitors_.push_back({std::move(socket), peer.pid});
  }
}

bool Porter::attend(Visitor& visitor, bool is_readable) {
  bool stays = true;
  // A visitor that cannot be served is hung up on, and says so itself.
  if (is_readable && attempt([&] { stays = answer(visitor); })) stays = false;
  if (!visitor.seat) return stays;
  const std::size_t seat = *visitor.seat;
  if (!stays) {
    ::shutdown(visitor.socket.get(), SHUT_RDWR);
    hub_.ledger.stop_serving(seat);
    const bool may_be_writing = !hub_.gpu_uuid.empty() && hub_.board.seat(seat).has_left == 0;
    visitor.unseat_at = Clock::now() + (may_be_writing ? kGraceAfterHangUp : 0ms);
  }
  if (!visitor.unseat_at) return true;
  if (*visitor.unseat_at > Clock::now() + kGraceAfterExit && has_wholly_exited(visitor.pid))
    visitor.unseat_at = Clock::now() + kGraceAfterExit;
  if (*visitor.unseat_at > Clock::now()) return true;
  hub_.ledger.unseat(seat);
  hub_.board.header().to_publisher.ring();
  return false;
}

bool Porter::answer(Visitor& visitor) {
  Greeting greeting;
  const Received received = receive_packet(visitor.socket, space_of(greeting));
  if (received.kind != Received::Kind::packet) return received.kind == Received::Kind::nothing_yet;
  if (visitor.seat) return true;
  if (!received.has_expected_size || greeting.version != kChannelVersion) {
    static_cast<void>(send_packet(visitor.socket, bytes_of(kChannelVersion)));
    return false;
  }
  if (greeting.wish == Greeting::kAttach) return welcome(visitor);
  static_cast<void>(send_packet(visitor.socket, bytes_of(to_reply(hub_.status()))));
  return false;
}

bool Porter::welcome(Visitor& visitor) {
  const Descriptor notes = hub_.notes->share_whole();
  const Descriptor pool = hub_.gpu_uuid.empty() ? hub_.pool->share_whole() : Descriptor();
  const std::array descriptors{hub_.board_file.descriptor(), notes.get(), pool.get()};
  visitor.seat = hub_.ledger.seat_reader(visitor.pid);
  const Welcome welcome{.seat = visitor.seat.value_or(kMostReaders),
                        .is_queue = hub_.delivery == Delivery::queue ? 1U : 0U,
                        .shared_writes = hub_.shared_writes ? 1U : 0U,
                        .depth = hub_.board.depth(),
                        .first_sequence = hub_.ledger.first_sequence(),
                        .notes_bytes = hub_.notes->statistics().max_bytes,
                        .pool_bytes = hub_.pool_capacity,
                        .gpu_uuid = to_field(hub_.gpu_uuid)};
  // Also to one that got no seat, so that it can say why.
  const int error =
      send_packet(visitor.socket, bytes_of(welcome), std::span(descriptors).first(pool.is_open() ? 3 : 2));
  if (error != 0 || !visitor.seat) return false;
  send_chunks(visitor);
  hub_.board.header().to_publisher.ring();
  return true;
}

void Porter::send_chunks(Visitor& visitor) {
  if (hub_.gpu_uuid.empty()) return;
  while (const auto chunk = hub_.pool->share_chunk(visitor.chunks_sent)) {
    const int error =
        send_packet(visitor.socket, bytes_of(ChunkNotice{chunk->bytes}), std::array{chunk->descriptor.get()});
    if (error == EPIPE || error == ECONNRESET) return;
    if (error != 0)
      throw Error(fmt::format("cannot pass the channel's memory to process {}: {}", visitor.pid,
                              std::strerror(error)));
    ++visitor.chunks_sent;
  }
}

void Porter::share_new_chunks() {
  for (Visitor& visitor : visitors_) {
    if (visitor.seat && !visitor.unseat_at) send_chunks(visitor);
  }
}

}  // namespace fullwarp::link
