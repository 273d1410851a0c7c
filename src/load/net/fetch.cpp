#include "load/net/fetch.hpp"

#include <algorithm>

#include "base/interrupt.hpp"
#include "load/net/connection_pool.hpp"

namespace fullwarp::load {
namespace {

class Collector final : public ReplyReader, public ExchangeListener {
 public:
  Fetched fetched;
  bool is_done = false;

 private:
  static constexpr std::size_t kLargest = 16 * kMiB;

  void begin() override {}
  void feed(std::string_view bytes, Instant /*now*/) override {
    fetched.body += bytes.substr(0, kLargest - fetched.body.size());
  }

  std::optional<RequestError> finish(Instant /*now*/) override {
    if (!is_full()) return std::nullopt;
    return RequestError{RequestError::kGarbage, "the reply is too large"};
  }

  [[nodiscard]] bool is_full() const override { return fetched.body.size() == kLargest; }

  void on_sent(Exchange& /*exchange*/, Instant /*now*/) override {}

  void on_done(Exchange& /*exchange*/, Instant /*now*/, std::optional<RequestError> failure) override {
    fetched.failure = std::move(failure);
    is_done = true;
  }
};

}  // namespace

Fetched fetch(const Server& server, const Payload& payload, Nanos timeout) {
  const Instant end = Clock::now() + timeout;
  Loop loop;
  Collector collector;
  Exchange exchange{.payload = &payload, .reader = &collector};
  ConnectionPool pool(loop, server, {}, collector);
  if (std::optional<RequestError> failure = pool.warm_up(timeout)) return {.failure = std::move(failure)};
  pool.submit(exchange);
  while (!collector.is_done) {
    stop_if_interrupted();
    if (Clock::now() >= end) return {.failure = RequestError{RequestError::kTimeout, "no reply came"}};
    loop.step(std::min(end, Clock::now() + std::chrono::milliseconds(100)));
    pool.dispatch();
  }
  return std::move(collector.fetched);
}

}  // namespace fullwarp::load
