#pragma once

#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <deque>
#include <optional>

#include "load/net/connection.hpp"
#include "load/net/server.hpp"

namespace fullwarp::load {

/// The connections to one server. It opens as many as the requests need, a few ahead of the need, and gives
/// each request the first that has room.
class ConnectionPool final : private Connection::Listener {
 public:
  struct Sizing {
    /// How many requests the connections should have room for when the clock starts.
    std::int64_t warm = 1;
    /// The room to keep free during the run.
    std::int64_t spare = 0;
    std::int64_t most_in_flight = INT64_MAX;
  };

  ConnectionPool(Loop& loop, const Server& server, Sizing sizing, ExchangeListener& listener);
  ConnectionPool(const ConnectionPool&) = delete;
  ConnectionPool& operator=(const ConnectionPool&) = delete;
  ~ConnectionPool() override;

  /// Runs the loop until the first connections are open. Gives the reason if none is.
  [[nodiscard]] std::optional<RequestError> warm_up(Nanos limit);

  void submit(Exchange& exchange);
  /// The listener gets no further call for it.
  void cancel(Exchange& exchange);
  /// Starts waiting requests. Call it after each step of the loop.
  void dispatch();
  /// Gives up on connections that do not open. Call it a few times a second.
  void expire_connects(Instant now, Nanos timeout);
  /// Call it after the last submit. A server that serves one connection at a time is blocked by idle ones.
  void close_idle();

  [[nodiscard]] bool has_room() const { return !with_room_.empty(); }
  /// This machine has no more sockets to give, and requests are waiting for one.
  [[nodiscard]] bool waits_for_sockets() const { return is_out_of_sockets_ && !waiting_.empty(); }
  /// The errno with which the kernel refused a socket, or 0.
  [[nodiscard]] int socket_shortage() const { return socket_shortage_; }
  [[nodiscard]] bool waits_for_link();
  [[nodiscard]] const Traffic& traffic() const { return traffic_; }
  [[nodiscard]] std::int64_t opened() const { return opened_; }
  [[nodiscard]] const Address& address() const { return server_.addresses[address_]; }

 private:
  template <boost::intrusive::list_member_hook<> Connection::* Hook>
  using ConnectionList = boost::intrusive::list<
      Connection, boost::intrusive::member_hook<Connection, boost::intrusive::list_member_hook<>, Hook>>;

  void on_room(Connection& connection, bool is_new) override;
  void on_closed(Connection& connection, const RequestError& failure) override;
  void on_done(Exchange& exchange, Instant now, std::optional<RequestError> failure) override;
  void on_unread(Exchange& exchange) override;

  /// Opens up to `most` connections, while there would not be room for so many requests.
  void open_for(std::int64_t requests, int most);
  void open_one();
  void fail_to_open(const RequestError& failure);
  void drop_hung_connects(Instant now);
  [[nodiscard]] std::int64_t room() const;

  Loop& loop_;
  const Server& server_;
  Sizing sizing_;
  ExchangeListener& listener_;

  /// These three own their connections, oldest first.
  ConnectionList<&Connection::stage_hook> opening_, open_, closed_;
  /// The last used first, and then the unused in the order of opening: a server with few threads serves
  /// connections in that order.
  ConnectionList<&Connection::room_hook> with_room_;
  std::deque<Exchange*> waiting_;

  Traffic traffic_;
  std::size_t address_ = 0;
  std::int64_t opened_ = 0, in_flight_ = 0, room_of_new_ = 1;
  /// How many may be opening at once, and how long a connect may take.
  std::int64_t connect_window_ = INT32_MAX;
  Nanos connect_timeout_;
  std::optional<RequestError> last_failure_;
  int socket_shortage_ = 0;
  bool is_out_of_sockets_ = false;
};

}  // namespace fullwarp::load
