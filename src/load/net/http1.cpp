#include <fmt/core.h>

#include <optional>
#include <string>
#include <utility>

#include "load/net/connection.hpp"
#include "load/net/http1_parser.hpp"

namespace fullwarp::load {
namespace {

class ReplyParser final : public Http1Parser<false> {
 public:
  explicit ReplyParser(Exchange& exchange) : exchange_(exchange) { skip(!exchange.payload->expects_body); }

  [[nodiscard]] bool is_interim() const { return status_ / 100 == 1; }

  /// llama.cpp promises to keep the connection, but closes it after a stream, losing any request sent
  /// meanwhile.
  [[nodiscard]] bool keeps_connection() const { return keep_alive() && !(is_llama_cpp_ && chunked()); }

  [[nodiscard]] std::optional<RequestError> finish_reply() {
    if (is_good()) return exchange_.reader->finish(now);
    return RequestError{fmt::format("http {}", status_), std::move(error_text_)};
  }

  /// The error for a reply that is too large to read to its end.
  [[nodiscard]] RequestError size_error() {
    const bool has_other_cause = status_ >= 300 || exchange_.reader->is_full();
    return has_other_cause ? finish_reply().value_or(exchange_.too_large()) : exchange_.too_large();
  }

  Instant now;

 private:
  [[nodiscard]] bool is_good() const { return status_ / 100 == 2; }

  void on_response_impl(int status, Text, int, Code&) override { status_ = status; }

  void on_field_impl(boost::beast::http::field name, Text, Text value, Code&) override {
    if (name == boost::beast::http::field::server) is_llama_cpp_ = value == "llama.cpp";
  }

  void on_header_impl(Code&) override {
    if (!is_interim()) exchange_.status = status_;
    if (is_good()) exchange_.reader->begin();
  }

  void on_body(std::string_view bytes) override {
    constexpr std::size_t kMostKept = 4096;
    if (is_good()) {
      exchange_.reader->feed(bytes, now);
    } else {
      error_text_ += bytes.substr(0, kMostKept - error_text_.size());
    }
  }

  Exchange& exchange_;
  int status_ = 0;
  bool is_llama_cpp_ = false;
  std::string error_text_;
};

/// One request at a time, kept alive for as long as the server allows. A request is never sent twice.
class Http1Connection final : public Connection {
 public:
  using Connection::Connection;

  [[nodiscard]] std::int64_t room() const override {
    return has_opened() && !is_closed() && !is_busy() ? 1 : 0;
  }
  [[nodiscard]] bool is_busy() const override { return exchange_ != nullptr; }

  void start(Exchange& exchange) override {
    exchange_ = &exchange;
    parser_.emplace(exchange);
    reply_bytes_ = 0;
    const Payload& payload = *exchange.payload;
    const std::string_view body = payload.body;
    if (exchange.tag && payload.tag_at) {
      socket().queue(payload.tagged_head);
      socket().queue(body.substr(0, *payload.tag_at));
      socket().queue_copy({exchange.tag->data(), exchange.tag->size()});
      socket().queue(body.substr(*payload.tag_at));
    } else {
      socket().queue(payload.head);
      socket().queue(body);
    }
    flush();
  }

  void cancel(Exchange& /*exchange*/) override {
    exchange_ = nullptr;
    close({RequestError::kClosed});
  }

 private:
  void on_connected() override { announce_open(); }

  void on_bytes(std::string_view bytes, Instant now) override {
    // Some servers say 408 before they drop an idle connection.
    if (exchange_ == nullptr || !parser_) {
      close({RequestError::kGarbage, "the server sent bytes with no request open"});
      return;
    }
    reply_bytes_ += bytes.size();
    for (std::string_view fresh = bytes;; fresh = {}) {
      parser_->now = now;
      if (const auto code = parser_->feed(fresh, held_)) {
        close({RequestError::kGarbage,
               fmt::format("it is not HTTP/1.1 ({}): {}", code.message(), bytes.substr(0, 256))});
        return;
      }
      if (reply_bytes_ > exchange_->max_reply_bytes || exchange_->reader->is_full()) {
        close(parser_->size_error());
        return;
      }
      if (!parser_->is_done()) return;
      if (!parser_->is_interim()) break;
      parser_.emplace(*exchange_);
    }
    const bool reusable = parser_->keeps_connection() && held_.empty() && socket().queued() == 0;
    listener().on_done(*std::exchange(exchange_, nullptr), now, parser_->finish_reply());
    reusable ? listener().on_room(*this, false) : close({RequestError::kClosed});
  }

  void on_closing(const RequestError& failure) override {
    if (exchange_ == nullptr || !parser_) return;
    std::optional<RequestError> result = failure;
    parser_->now = Clock::now();
    if (failure.cause == RequestError::kClosed && parser_->is_header_done()) {
      // Without a length, the end of the connection is the end of the reply.
      result = parser_->need_eof()
                   ? parser_->finish_reply()
                   : RequestError{RequestError::kTruncated, "the server closed the connection in mid-reply"};
    } else if (failure.cause == RequestError::kClosed && !held_.empty() && !held_.starts_with("HTTP/")) {
      result = {RequestError::kGarbage, "it is not HTTP/1.1: " + held_.substr(0, 256)};
    }
    listener().on_done(*std::exchange(exchange_, nullptr), parser_->now, std::move(result));
  }

  Exchange* exchange_ = nullptr;
  std::optional<ReplyParser> parser_;
  std::string held_;
  std::size_t reply_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Connection> make_http1_connection(Connection::Setup setup) {
  return std::make_unique<Http1Connection>(std::move(setup));
}

}  // namespace fullwarp::load
