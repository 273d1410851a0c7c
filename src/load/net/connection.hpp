#pragma once

#include <boost/intrusive/list_hook.hpp>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "load/net/exchange.hpp"
#include "load/net/loop.hpp"
#include "load/net/socket.hpp"

namespace fullwarp::load {

struct Traffic {
  std::uint64_t sent_bytes = 0, received_bytes = 0;
};

/// One connection to a server. This class moves the bytes; a subclass speaks the protocol.
class Connection : public Loop::Handler {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    /// It has just opened, or `room` may have changed.
    virtual void on_room(Connection& connection, bool is_new) = 0;
    /// It must not be destroyed from inside this call.
    virtual void on_closed(Connection& connection, const RequestError& failure) = 0;
    virtual void on_done(Exchange& exchange, Instant now, std::optional<RequestError> failure) = 0;
    /// The server promises that it has not acted on the request.
    virtual void on_unread(Exchange& exchange) = 0;
  };

  struct Setup {
    Loop& loop;
    Listener& listener;
    Traffic& traffic;
    /// Still connecting.
    Socket socket;
  };

  explicit Connection(Setup setup);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() override;

  /// False if the loop cannot take it.
  [[nodiscard]] bool watch();

  /// How many more requests it can take now.
  [[nodiscard]] virtual std::int64_t room() const = 0;
  [[nodiscard]] virtual bool is_busy() const = 0;
  virtual void start(Exchange& exchange) = 0;
  /// Drops the exchange without calling the listener.
  virtual void cancel(Exchange& exchange) = 0;
  /// The requests in flight fail with this error.
  void close(const RequestError& failure);

  [[nodiscard]] bool has_opened() const { return has_opened_; }
  [[nodiscard]] bool is_connecting() const { return state_ == State::connecting; }
  /// Whether the connect has succeeded or failed, even if the loop has not handled that event yet.
  [[nodiscard]] bool has_answer() const;
  [[nodiscard]] Instant created() const { return created_; }
  /// Whether bytes are waiting for the network, and not for a server that has stopped reading. It
  /// compares with the call before.
  [[nodiscard]] bool waits_for_link();

  /// For the pool's lists.
  boost::intrusive::list_member_hook<> stage_hook, room_hook;

 protected:
  /// TCP and TLS are up. The subclass calls `announce_open` once it can take requests.
  virtual void on_connected() = 0;
  virtual void on_bytes(std::string_view bytes, Instant now) = 0;
  /// The socket's queue is empty.
  virtual void on_drained() {}
  virtual void on_closing(const RequestError& failure) = 0;

  void announce_open();
  void flush();
  [[nodiscard]] bool is_closed() const { return state_ == State::closed; }
  [[nodiscard]] Socket& socket() { return socket_; }
  [[nodiscard]] Listener& listener() { return listener_; }

 private:
  enum class State : std::uint8_t { connecting, tls_handshake, connected, closed };

  void on_ready(std::uint32_t events) final;
  void connect_further();
  void receive();
  void wait_for(std::uint32_t events);

  Loop& loop_;
  Listener& listener_;
  Traffic& traffic_;
  Socket socket_;
  State state_ = State::connecting;
  bool has_opened_ = false;
  std::uint32_t events_ = EPOLLOUT;
  Instant created_ = Clock::now();
  SendQueue last_queue_;
};

[[nodiscard]] std::unique_ptr<Connection> make_http1_connection(Connection::Setup setup);
[[nodiscard]] std::unique_ptr<Connection> make_grpc_connection(Connection::Setup setup);

}  // namespace fullwarp::load
