#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "load/net/exchange.hpp"
#include "load/net/tls.hpp"

namespace fullwarp::load {

/// The result of a read or a write. With no bytes and no failure, the call would have blocked.
struct Transfer {
  std::size_t bytes = 0;
  /// At the end of the stream its cause is `kClosed`.
  std::optional<RequestError> failure{};
};

/// What the kernel says of the bytes that it has been given.
struct SendQueue {
  bool has_unsent = false, has_unacknowledged = false;
  std::uint64_t acknowledged = 0;
};

[[nodiscard]] RequestError error_from_errno(int error);

/// A TCP stream that never blocks, in the clear or under TLS, with a queue of what is to be sent.
class Socket {
 public:
  enum class Handshake : std::uint8_t { done, wants_read, wants_write, failed };

  Socket() = default;
  /// `tls` may be null.
  Socket(Descriptor descriptor, const TlsContext* tls);

  [[nodiscard]] int descriptor() const { return descriptor_.get(); }
  [[nodiscard]] Handshake continue_handshake(RequestError& failure);

  /// The bytes must outlive their sending.
  void queue(std::string_view bytes);
  void queue_copy(std::string_view bytes);
  [[nodiscard]] std::size_t queued() const { return queued_ + record_.size(); }

  /// Sends what fits, up to `most` bytes.
  [[nodiscard]] Transfer flush(std::size_t most);
  [[nodiscard]] Transfer read(std::span<char> buffer);

  [[nodiscard]] SendQueue send_queue() const;

 private:
  struct Piece {
    /// Null for a piece of `copies_`, which may move.
    const char* base;
    std::size_t offset, size;
  };

  [[nodiscard]] std::string_view bytes_of(const Piece& piece) const;
  void consume(std::size_t bytes);
  [[nodiscard]] Transfer flush_plain(std::size_t most);
  [[nodiscard]] Transfer flush_tls(std::size_t most);
  [[nodiscard]] std::optional<RequestError> tls_error(int result);

  Descriptor descriptor_;
  TlsSession tls_;
  std::vector<Piece> pieces_;
  std::size_t first_ = 0, queued_ = 0;
  std::string copies_;
  /// The next TLS record. OpenSSL must be offered the same bytes until it has taken them.
  std::string record_;
};

}  // namespace fullwarp::load
