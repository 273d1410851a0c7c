#include "load/net/socket.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace fullwarp::load {
namespace {

constexpr std::size_t kTlsRecord = SSL3_RT_MAX_PLAIN_LENGTH;

Transfer failed_call() {
  if (errno == EAGAIN || errno == EINTR) return {};
  return {.failure = error_from_errno(errno)};
}

RequestError end_of_stream() { return {RequestError::kClosed, "the server closed the connection"}; }

}  // namespace

RequestError error_from_errno(int error) {
  const char* cause = RequestError::kUnreachable;
  if (error == ECONNREFUSED) cause = RequestError::kRefused;
  if (error == ECONNRESET || error == EPIPE || error == ECONNABORTED) cause = RequestError::kReset;
  return {cause, std::strerror(error)};
}

Socket::Socket(Descriptor descriptor, const TlsContext* tls) : descriptor_(std::move(descriptor)) {
  const int on = 1;
  ::setsockopt(descriptor_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (tls != nullptr) tls_ = tls->open(descriptor_.get());
}

std::optional<RequestError> Socket::tls_error(int result) {
  switch (SSL_get_error(tls_.get(), result)) {
    case SSL_ERROR_WANT_READ:
    case SSL_ERROR_WANT_WRITE: return std::nullopt;
    case SSL_ERROR_ZERO_RETURN: return end_of_stream();
    case SSL_ERROR_SYSCALL: ERR_clear_error(); return errno == 0 ? end_of_stream() : error_from_errno(errno);
    default: return RequestError{RequestError::kTls, explain_tls_failure(tls_.get())};
  }
}

Socket::Handshake Socket::continue_handshake(RequestError& failure) {
  if (!tls_) return Handshake::done;
  errno = 0;
  const int result = SSL_do_handshake(tls_.get());
  if (result == 1) return Handshake::done;
  if (std::optional<RequestError> error = tls_error(result)) {
    failure = std::move(*error);
    return Handshake::failed;
  }
  return SSL_want_write(tls_.get()) ? Handshake::wants_write : Handshake::wants_read;
}

void Socket::queue(std::string_view bytes) {
  if (bytes.empty()) return;
  pieces_.push_back({bytes.data(), 0, bytes.size()});
  queued_ += bytes.size();
}

void Socket::queue_copy(std::string_view bytes) {
  if (bytes.empty()) return;
  pieces_.push_back({nullptr, copies_.size(), bytes.size()});
  copies_ += bytes;
  queued_ += bytes.size();
}

std::string_view Socket::bytes_of(const Piece& piece) const {
  return {(piece.base == nullptr ? copies_.data() : piece.base) + piece.offset, piece.size};
}

void Socket::consume(std::size_t bytes) {
  queued_ -= bytes;
  while (bytes > 0) {
    Piece& piece = pieces_[first_];
    const std::size_t part = std::min(bytes, piece.size);
    piece.offset += part;
    piece.size -= part;
    bytes -= part;
    if (piece.size == 0) ++first_;
  }
  if (queued_ > 0) return;
  pieces_.clear();
  copies_.clear();
  first_ = 0;
}

Transfer Socket::flush(std::size_t most) {
  if (queued() == 0) return {};
  return tls_ ? flush_tls(most) : flush_plain(most);
}

Transfer Socket::flush_plain(std::size_t most) {
  std::array<iovec, 64> parts;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::size_t count = 0;
  for (; count < parts.size() && first_ + count < pieces_.size() && most > 0; ++count) {
    const std::string_view bytes = bytes_of(pieces_[first_ + count]).substr(0, most);
    parts[count] = {const_cast<char*>(bytes.data()), bytes.size()};
    most -= bytes.size();
  }
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = count};
  const ssize_t sent = count == 1 ? ::send(descriptor(), parts[0].iov_base, parts[0].iov_len, MSG_NOSIGNAL)
                                  : ::sendmsg(descriptor(), &message, MSG_NOSIGNAL);
  if (sent < 0) return failed_call();
  consume(static_cast<std::size_t>(sent));
  return {static_cast<std::size_t>(sent)};
}

Transfer Socket::flush_tls(std::size_t most) {
  Transfer transfer;
  while (queued() > 0 && transfer.bytes < most) {
    // Small pieces share a record.
    for (const bool is_new = record_.empty(); is_new && queued_ > 0 && record_.size() < kTlsRecord;) {
      const std::string_view bytes = bytes_of(pieces_[first_]).substr(0, kTlsRecord - record_.size());
      record_ += bytes;
      consume(bytes.size());
    }
    errno = 0;
    const int result = SSL_write(tls_.get(), record_.data(), static_cast<int>(record_.size()));
    if (result <= 0) {
      transfer.failure = tls_error(result);
      break;
    }
    transfer.bytes += record_.size();
    record_.clear();
  }
  return transfer;
}

Transfer Socket::read(std::span<char> buffer) {
  if (!tls_) {
    const ssize_t received = ::recv(descriptor(), buffer.data(), buffer.size(), 0);
    if (received < 0) return failed_call();
    return received == 0 ? Transfer{.failure = end_of_stream()}
                         : Transfer{static_cast<std::size_t>(received)};
  }
  // Only whole records are taken, since epoll would not see what OpenSSL kept of one.
  Transfer transfer;
  while (buffer.size() - transfer.bytes >= kTlsRecord) {
    errno = 0;
    const int result = SSL_read(tls_.get(), buffer.data() + transfer.bytes, kTlsRecord);
    if (result <= 0) {
      transfer.failure = tls_error(result);
      break;
    }
    transfer.bytes += static_cast<std::size_t>(result);
  }
  return transfer;
}

SendQueue Socket::send_queue() const {
  tcp_info info{};
  socklen_t size = sizeof info;
  ::getsockopt(descriptor(), IPPROTO_TCP, TCP_INFO, &info, &size);
  return {info.tcpi_notsent_bytes > 0, info.tcpi_unacked > 0, info.tcpi_bytes_acked};
}

}  // namespace fullwarp::load
