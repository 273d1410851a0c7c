#include "load/net/connection.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <utility>

namespace fullwarp::load {

Connection::Connection(Setup setup)
    : loop_(setup.loop),
      listener_(setup.listener),
      traffic_(setup.traffic),
      socket_(std::move(setup.socket)) {}

Connection::~Connection() { loop_.forget(*this); }

bool Connection::watch() { return loop_.watch(socket_.descriptor(), events_, *this); }

bool Connection::has_answer() const {
  pollfd state{socket_.descriptor(), POLLOUT, 0};
  return ::poll(&state, 1, 0) > 0;
}

void Connection::wait_for(std::uint32_t events) {
  if (std::exchange(events_, events) != events) loop_.change(socket_.descriptor(), events, *this);
}

void Connection::close(const RequestError& failure) {
  if (std::exchange(state_, State::closed) == State::closed) return;
  loop_.forget(*this);
  socket_ = {};
  on_closing(failure);
  listener_.on_closed(*this, failure);
}

void Connection::announce_open() { listener_.on_room(*this, !std::exchange(has_opened_, true)); }

void Connection::on_ready(std::uint32_t events) {
  if (state_ != State::connected) {
    connect_further();
    return;
  }
  if ((events & ~EPOLLOUT) != 0) receive();
  if ((events & EPOLLOUT) != 0) flush();
}

void Connection::connect_further() {
  if (state_ == State::connecting) {
    int error = 0;
    socklen_t size = sizeof error;
    ::getsockopt(socket_.descriptor(), SOL_SOCKET, SO_ERROR, &error, &size);
    if (error != 0) {
      close(error_from_errno(error));
      return;
    }
    state_ = State::tls_handshake;
  }
  RequestError failure;
  switch (socket_.continue_handshake(failure)) {
    case Socket::Handshake::failed: close(failure); break;
    case Socket::Handshake::wants_read: wait_for(EPOLLIN); break;
    case Socket::Handshake::wants_write: wait_for(EPOLLOUT); break;
    case Socket::Handshake::done:
      state_ = State::connected;
      wait_for(EPOLLIN);
      on_connected();
  }
}

void Connection::receive() {
  const Transfer transfer = socket_.read(loop_.buffer());
  traffic_.received_bytes += transfer.bytes;
  if (transfer.bytes > 0) on_bytes({loop_.buffer().data(), transfer.bytes}, Clock::now());
  if (transfer.failure) close(*transfer.failure);
}

void Connection::flush() {
  if (is_closed()) return;
  if (socket_.queued() == 0) on_drained();
  const Transfer transfer = socket_.flush(Loop::kSlice);
  traffic_.sent_bytes += transfer.bytes;
  if (transfer.failure) {
    // A server that turns a request down early may have said why before it hung up.
    receive();
    close(*transfer.failure);
    return;
  }
  if (socket_.queued() == 0 && !is_closed()) on_drained();
  if (!is_closed()) wait_for(socket_.queued() > 0 ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

bool Connection::waits_for_link() {
  const SendQueue before = std::exchange(last_queue_, socket_.send_queue());
  // Through a tunnel or a proxy, a slow link shows as a reader that takes a little at a time.
  const bool trickles = before.has_unsent && last_queue_.acknowledged > before.acknowledged;
  return last_queue_.has_unsent && (last_queue_.has_unacknowledged || trickles);
}

}  // namespace fullwarp::load
