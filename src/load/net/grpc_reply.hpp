#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "load/net/exchange.hpp"

namespace fullwarp::load {

/// The reply to a unary gRPC call: its header, one message behind a length, and the trailer with the status.
class GrpcReply {
 public:
  explicit GrpcReply(Exchange& exchange) : exchange_(&exchange) {}

  [[nodiscard]] Exchange& exchange() const { return *exchange_; }

  void on_field(std::string_view name, std::string_view value);
  void on_data(std::string_view bytes, Instant now);
  /// Set once more has come than the reply may hold, so that it is not read to its end.
  [[nodiscard]] std::optional<RequestError> excess() const;
  [[nodiscard]] std::optional<RequestError> finish(Instant now);

 private:
  static constexpr std::size_t kPrefixBytes = 5;

  [[nodiscard]] std::uint64_t promised_bytes() const;

  Exchange* exchange_;
  std::optional<std::string> status_;
  std::string error_text_, prefix_;
  std::uint64_t message_bytes_ = 0;
};

}  // namespace fullwarp::load
