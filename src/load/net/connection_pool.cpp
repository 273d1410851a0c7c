#include "load/net/connection_pool.hpp"

#include <algorithm>
#include <cerrno>
#include <memory>

#include "base/interrupt.hpp"

namespace fullwarp::load {
namespace {

using namespace std::chrono_literals;

/// By then the kernel has sent the SYN twice.
constexpr Nanos kLongestConnect = 2500ms;
/// Until a server has said how many streams it allows: the least that HTTP/2 recommends.
constexpr std::int64_t kUsualStreams = 100;
/// The most connects to start at once. During the run they are few, since their system calls delay sends.
constexpr int kConnectsInWarmUp = 64, kConnectsForWaiting = 4, kConnectsForSpares = 2;

bool is_local_shortage(int error) {
  return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM || error == ENOSPC ||
         error == EADDRNOTAVAIL || error == EAGAIN;
}

}  // namespace

ConnectionPool::ConnectionPool(Loop& loop, const Server& server, Sizing sizing, ExchangeListener& listener)
    : loop_(loop),
      server_(server),
      sizing_(sizing),
      listener_(listener),
      room_of_new_(server.url.grpc ? kUsualStreams : 1),
      connect_timeout_(kLongestConnect) {}

ConnectionPool::~ConnectionPool() {
  with_room_.clear();
  for (auto* list : {&opening_, &open_, &closed_}) list->clear_and_dispose(std::default_delete<Connection>());
}

std::optional<RequestError> ConnectionPool::warm_up(Nanos limit) {
  const auto wait = [&](Nanos max_wait) {
    for (Instant end = Clock::now() + max_wait; !opening_.empty() && Clock::now() < end;) {
      stop_if_interrupted();
      const std::int64_t before = opened_;
      loop_.step(std::min(end, Clock::now() + 100ms));
      if (opened_ > before) end = Clock::now() + max_wait;
    }
  };
  // A name such as localhost has several addresses, and the server may listen on one alone.
  const Instant start = Clock::now();
  for (address_ = 0; address_ < server_.addresses.size(); ++address_) {
    open_one();
    wait(limit / std::ssize(server_.addresses));
    if (opened_ > 0) break;
    while (!opening_.empty()) opening_.front().close({RequestError::kTimeout, "no answer to the connection"});
  }
  if (opened_ == 0) {
    // A server that starts late is most likely to listen on IPv4.
    const auto ipv4 = std::ranges::find(server_.addresses, AF_INET,
                                        [](const Address& address) { return address.storage.ss_family; });
    address_ =
        ipv4 == server_.addresses.end() ? 0 : static_cast<std::size_t>(ipv4 - server_.addresses.begin());
    return last_failure_;
  }
  // The wait is short, since a server with a small listen backlog drops some connects.
  const Nanos max_wait = 100ms + 4 * (Clock::now() - start);
  const std::int64_t wanted = std::min(sizing_.warm, sizing_.most_in_flight);
  for (std::int64_t had = 0; room() < wanted && room() > had && opening_.empty();) {
    had = room();
    open_for(wanted, kConnectsInWarmUp);
    wait(max_wait);
  }
  traffic_ = {};
  return std::nullopt;
}

std::int64_t ConnectionPool::room() const {
  if (!server_.url.grpc) return std::ssize(with_room_);
  std::int64_t sum = 0;
  for (const Connection& connection : with_room_) sum += connection.room();
  return sum;
}

void ConnectionPool::open_for(std::int64_t requests, int most) {
  for (; most > 0 && !is_out_of_sockets_ && std::ssize(opening_) < connect_window_ &&
         room() + room_of_new_ * std::ssize(opening_) < requests;
       --most) {
    const std::size_t before = opening_.size();
    open_one();
    if (opening_.size() == before) return;
  }
}

void ConnectionPool::open_one() {
  Descriptor descriptor(::socket(address().storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (descriptor.is_open() &&
      (::connect(descriptor.get(), address().get(), address().size) == 0 || errno == EINPROGRESS)) {
    Connection::Setup setup{loop_, *this, traffic_,
                            Socket(std::move(descriptor), server_.tls ? &*server_.tls : nullptr)};
    auto connection =
        server_.url.grpc ? make_grpc_connection(std::move(setup)) : make_http1_connection(std::move(setup));
    if (connection->watch()) {
      opening_.push_back(*connection.release());
      return;
    }
  }
  // Without one good connection, "no address" means that this kind of address cannot be used here.
  const int error = errno;
  if (is_local_shortage(error) && opened_ > 0) {
    is_out_of_sockets_ = true;
    if (!waiting_.empty()) socket_shortage_ = error;
  } else {
    fail_to_open(error_from_errno(error));
  }
}

void ConnectionPool::fail_to_open(const RequestError& failure) {
  last_failure_ = failure;
  // A failed connect fails one waiting request, unless it was for a spare connection.
  if (std::ssize(waiting_) <= room() + room_of_new_ * std::ssize(opening_)) return;
  Exchange& exchange = *waiting_.front();
  waiting_.pop_front();
  listener_.on_done(exchange, Clock::now(), failure);
}

void ConnectionPool::submit(Exchange& exchange) {
  waiting_.push_back(&exchange);
  dispatch();
  // Spare connections open only when a request comes, or a server that drops idle ones would get endless
  // connects.
  if (!last_failure_)
    open_for(std::min(std::ssize(waiting_) + sizing_.spare, sizing_.most_in_flight - in_flight_),
             kConnectsForSpares);
}

void ConnectionPool::dispatch() {
  closed_.clear_and_dispose(std::default_delete<Connection>());
  while (!waiting_.empty() && has_room()) {
    Exchange& exchange = *waiting_.front();
    waiting_.pop_front();
    Connection& connection = with_room_.front();
    if (connection.room() == 1) with_room_.pop_front();
    exchange.connection = &connection;
    ++in_flight_;
    if (!exchange.sent) listener_.on_sent(exchange, exchange.sent.emplace(Clock::now()));
    connection.start(exchange);
  }
  if (!waiting_.empty() && !opening_.empty()) drop_hung_connects(Clock::now());
  // Sockets ran out for a spare connection. Now that a request waits, try again, and record the shortage.
  if (!waiting_.empty() && socket_shortage_ == 0) is_out_of_sockets_ = false;
  // A connect that fails at once fails one request, and the next must then have its own try.
  for (std::size_t before = 0; before != waiting_.size();) {
    before = waiting_.size();
    open_for(std::ssize(waiting_), kConnectsForWaiting);
  }
}

void ConnectionPool::cancel(Exchange& exchange) {
  if (exchange.connection == nullptr) {
    waiting_.erase(std::ranges::find(waiting_, &exchange));
    return;
  }
  --in_flight_;
  exchange.connection->cancel(exchange);
}

void ConnectionPool::expire_connects(Instant now, Nanos timeout) {
  is_out_of_sockets_ = false;
  drop_hung_connects(now);
  while (!opening_.empty() && now - opening_.front().created() > timeout) opening_.front().close({});
}

// A full backlog drops connects. The kernel would repeat them ever more slowly, and in bursts that leave
// connections half open for a minute. So they are dropped, and tried again a few at a time.
void ConnectionPool::drop_hung_connects(Instant now) {
  bool has_hung = false;
  for (auto next = opening_.begin(); next != opening_.end() && now - next->created() > connect_timeout_;) {
    Connection& connection = *next++;
    if (!connection.is_connecting() || connection.has_answer()) continue;
    connection.close({});
    has_hung = true;
  }
  if (!has_hung) return;
  connect_window_ = 1;
  // It may be the network that has become slow.
  connect_timeout_ = std::min(2 * connect_timeout_, kLongestConnect);
}

void ConnectionPool::close_idle() {
  // A few at a time, so that the replies still to come are timed promptly.
  for (int left = 32; left > 0 && has_room() && !with_room_.front().is_busy() && waiting_.empty(); --left)
    with_room_.front().close({RequestError::kClosed});
}

bool ConnectionPool::waits_for_link() {
  constexpr int kMostAsked = 32;
  int asked = 0;
  bool waits = false;
  for (Connection& connection : open_) {
    if (!connection.is_busy()) continue;
    waits = connection.waits_for_link() || waits;
    if (++asked == kMostAsked) break;
  }
  return waits;
}

void ConnectionPool::on_room(Connection& connection, bool is_new) {
  if (is_new) {
    open_.splice(open_.end(), opening_, opening_.iterator_to(connection));
    ++opened_;
    ++connect_window_;
    // A connect that takes several times as long as this one has been dropped.
    connect_timeout_ = std::min<Nanos>(20ms + 4 * (Clock::now() - connection.created()), kLongestConnect);
    last_failure_.reset();
    room_of_new_ = std::max<std::int64_t>(1, connection.room());
  }
  const bool listed = connection.room_hook.is_linked();
  if (listed == (connection.room() > 0)) return;
  if (listed) {
    with_room_.erase(with_room_.iterator_to(connection));
  } else {
    with_room_.insert(is_new ? with_room_.end() : with_room_.begin(), connection);
  }
}

void ConnectionPool::on_closed(Connection& connection, const RequestError& failure) {
  if (connection.room_hook.is_linked()) with_room_.erase(with_room_.iterator_to(connection));
  auto& list = connection.has_opened() ? open_ : opening_;
  closed_.splice(closed_.end(), list, list.iterator_to(connection));
  is_out_of_sockets_ = false;
  // A connect that the pool itself gave up has no cause, and fails no request.
  if (!connection.has_opened() && !failure.cause.empty()) fail_to_open(failure);
}

void ConnectionPool::on_done(Exchange& exchange, Instant now, std::optional<RequestError> failure) {
  --in_flight_;
  listener_.on_done(exchange, now, std::move(failure));
}

void ConnectionPool::on_unread(Exchange& exchange) {
  --in_flight_;
  exchange.connection = nullptr;
  waiting_.push_front(&exchange);
}

}  // namespace fullwarp::load
