#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "load/clock.hpp"
#include "load/net/message.hpp"

namespace fullwarp::load {

/// Why a request failed.
struct Fault {
  /// One of a small set, by which failures are counted: these, "http 503", or "grpc UNAVAILABLE".
  std::string cause;
  std::string detail{};

  static constexpr const char* kRefused = "refused";
  static constexpr const char* kUnreachable = "unreachable";
  static constexpr const char* kTls = "tls";
  static constexpr const char* kReset = "reset";
  static constexpr const char* kClosed = "closed";
  static constexpr const char* kTimeout = "timeout";
  static constexpr const char* kNotSent = "not sent";
  static constexpr const char* kGarbage = "garbage";
  static constexpr const char* kTruncated = "truncated";
  static constexpr const char* kErrorInReply = "error in reply";
  static constexpr const char* kInterrupted = "interrupted";
};

/// What a language model's reply said about its tokens.
struct Tokens {
  std::optional<std::int64_t> input, output;
  std::optional<Instant> first, first_answer;
  /// Between the chunks that held tokens.
  std::vector<Nanos> gaps;
  /// The reply gave no usage, so each chunk was counted as one token.
  bool counted_by_chunks = false;
};

/// Reads the body of a reply whose status is good, as it comes. It is used again for later requests.
class ReplyReader {
 public:
  virtual ~ReplyReader() = default;
  virtual void begin() = 0;
  virtual void feed(std::string_view bytes, Instant now) = 0;
  [[nodiscard]] virtual std::optional<Fault> finish(Instant now) = 0;
  [[nodiscard]] virtual const Tokens* tokens() const { return nullptr; }
};

class Connection;

/// One request and its reply.
struct Exchange {
  const Payload* payload = nullptr;
  std::optional<Tag> tag{};
  ReplyReader* reader = nullptr;

  /// When its first byte went to a socket.
  std::optional<Instant> sent{};
  /// HTTP's; 0 until it has come.
  int status = 0;
  /// Null while it waits for one.
  Connection* connection = nullptr;
  /// How often a server has handed it back unread.
  int refusals = 0;
};

/// Hears how exchanges go. It must not start or cancel one from inside a call.
class ExchangeListener {
 public:
  virtual ~ExchangeListener() = default;
  virtual void on_sent(Exchange& exchange, Instant now) = 0;
  /// Exactly once for each exchange that is not cancelled.
  virtual void on_done(Exchange& exchange, Instant now, std::optional<Fault> fault) = 0;
};

}  // namespace fullwarp::load
