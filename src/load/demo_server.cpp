#include "load/demo_server.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "fullwarp/core/error.hpp"
#include "load/net/http1_parser.hpp"
#include "load/net/loop.hpp"
#include "load/net/socket.hpp"

namespace fullwarp::load {
namespace {

constexpr Nanos kDemoDelay = std::chrono::milliseconds(10);
constexpr int kDemoTokens = 16;

std::string whole_reply(std::string_view json) {
  return fmt::format("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
                     json.size(), json);
}

/// The pieces of the reply, to be sent one delay apart.
std::vector<std::string> demo_reply(std::string_view path, bool is_get) {
  if (path == "/v1/models") return {whole_reply(R"({"data":[{"id":"demo"}]})")};
  if (path.ends_with("/metadata")) {
    return {whole_reply(
        R"({"metadata":{"signature_def":{"signature_def":{"serving_default":{"inputs":{"input":{"dtype":"DT_FLOAT"}}}}}}})")};
  }
  if (is_get && path.starts_with("/v2/models/"))
    return {whole_reply(R"({"inputs":[{"name":"input","datatype":"FP32","shape":[-1,3,-1,-1]}]})")};
  if (!path.ends_with("/completions")) return {whole_reply("{}")};

  const auto event = [](std::string_view data) {
    return fmt::format("{:x}\r\ndata: {}\n\n\r\n", data.size() + 8, data);
  };
  std::vector<std::string> pieces(kDemoTokens, event(R"({"choices":[{"delta":{"content":" demo"}}]})"));
  pieces.front().insert(
      0, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
  pieces.back() += event(fmt::format(R"({{"choices":[],"usage":{{"completion_tokens":{}}}}})", kDemoTokens)) +
                   event("[DONE]") + "0\r\n\r\n";
  return pieces;
}

class RequestParser final : public Http1Parser<true> {
 public:
  std::string path;
  boost::beast::http::verb method{};

 private:
  void on_request_impl(boost::beast::http::verb verb, Text, Text target, int, Code&) override {
    method = verb;
    path.assign(target.data(), target.size());
  }
};

class DemoService final : private Loop::Handler {
 public:
  explicit DemoService(Descriptor listener) : listener_(std::move(listener)) {
    if (!loop_.watch(listener_.get(), EPOLLIN | EPOLLET, *this))
      throw Error("the demo server cannot wait for clients");
  }

  void serve(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const Instant now = Clock::now();
      while (!due_.empty() && due_.begin()->first <= now) {
        const auto [id, bytes] = std::move(due_.extract(due_.begin()).mapped());
        if (const auto client = clients_.find(id); client != clients_.end()) client->second->send(bytes);
      }
      loop_.step(due_.empty() ? now + 5 * kDemoDelay : due_.begin()->first);
      clients_.erase(std::exchange(hung_up_, 0));
    }
  }

 private:
  class Client final : public Loop::Handler {
   public:
    Client(DemoService& service, std::uint64_t id, Descriptor descriptor)
        : service_(service), id_(id), socket_(std::move(descriptor), nullptr) {}

    void send(std::string_view bytes) {
      socket_.queue_copy(bytes);
      // A reply is far smaller than the socket's buffer, and a failure shows on the next read.
      static_cast<void>(socket_.flush(Loop::kSlice));
    }

    void on_ready(std::uint32_t /*events*/) override {
      const std::span<char> buffer = service_.loop_.buffer();
      const Transfer transfer = socket_.read(buffer);
      if (!parser_) parser_.emplace();
      if (transfer.failure || parser_->feed({buffer.data(), transfer.bytes}, held_)) service_.hung_up_ = id_;
      if (!parser_->is_done()) return;
      Instant when = Clock::now();
      for (std::string& piece : demo_reply(parser_->path, parser_->method == boost::beast::http::verb::get)) {
        if (parser_->method == boost::beast::http::verb::head)
          piece.resize(std::min(piece.size(), piece.find("\r\n\r\n") + 4));
        service_.due_.emplace(when += kDemoDelay, std::pair(id_, std::move(piece)));
      }
      parser_.reset();
    }

   private:
    DemoService& service_;
    std::uint64_t id_;
    Socket socket_;
    std::optional<RequestParser> parser_;
    std::string held_;
  };

  void on_ready(std::uint32_t /*events*/) override {
    while (true) {
      const int accepted = ::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
      if (accepted < 0) return;
      auto client = std::make_unique<Client>(*this, ++last_id_, Descriptor(accepted));
      if (loop_.watch(accepted, EPOLLIN, *client)) clients_.emplace(last_id_, std::move(client));
    }
  }

  Loop loop_;
  Descriptor listener_;
  std::map<std::uint64_t, std::unique_ptr<Client>> clients_;
  std::multimap<Instant, std::pair<std::uint64_t, std::string>> due_;
  std::uint64_t last_id_ = 0;
  /// The client that has just hung up, or 0.
  std::uint64_t hung_up_ = 0;
};

}  // namespace

DemoServer::DemoServer() {
  Descriptor listener(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(listener.get(), generic, size) != 0 || ::listen(listener.get(), SOMAXCONN) != 0 ||
      ::getsockname(listener.get(), generic, &size) != 0)
    throw Error(fmt::format("the demo server cannot listen on loopback: {}", std::strerror(errno)));
  url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  thread_ = std::jthread([service = std::make_shared<DemoService>(std::move(listener))](
                             const std::stop_token& stop) { service->serve(stop); });
}

}  // namespace fullwarp::load
