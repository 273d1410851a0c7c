#include "load/net/grpc_reply.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace fullwarp::load {
namespace {

const char* name_of_grpc_status(std::string_view status) {
  static constexpr std::array kNames{
      "OK",        "CANCELLED",      "UNKNOWN",           "INVALID_ARGUMENT",   "DEADLINE_EXCEEDED",
      "NOT_FOUND", "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION",
      "ABORTED",   "OUT_OF_RANGE",   "UNIMPLEMENTED",     "INTERNAL",           "UNAVAILABLE",
      "DATA_LOSS", "UNAUTHENTICATED"};
  std::size_t code = kNames.size();
  std::from_chars(status.data(), status.data() + status.size(), code);
  return code > 0 && code < kNames.size() ? kNames[code] : "UNKNOWN";
}

}  // namespace

void GrpcReply::on_field(std::string_view name, std::string_view value) {
  if (name == ":status") {
    std::from_chars(value.data(), value.data() + value.size(), exchange_->status);
    exchange_->reader->begin();
  } else if (name == "grpc-status") {
    status_ = value;
  } else if (name == "grpc-message") {
    error_text_ = percent_decode(value);
  }
}

void GrpcReply::on_data(std::string_view bytes, Instant now) {
  const std::string_view start = bytes.substr(0, kPrefixBytes - prefix_.size());
  prefix_ += start;
  bytes.remove_prefix(start.size());
  message_bytes_ += bytes.size();
  exchange_->reader->feed(bytes, now);
}

std::uint64_t GrpcReply::promised_bytes() const {
  std::uint64_t promised = 0;
  for (std::size_t i = 1; i < prefix_.size(); ++i)
    promised = promised << 8 | static_cast<unsigned char>(prefix_[i]);
  return promised;
}

std::optional<RequestError> GrpcReply::excess() const {
  if (message_bytes_ <= std::min<std::uint64_t>(promised_bytes(), exchange_->max_reply_bytes))
    return std::nullopt;
  if (exchange_->status != 200) return RequestError{fmt::format("http {}", exchange_->status)};
  if (message_bytes_ > promised_bytes())
    return RequestError{RequestError::kGarbage, "the reply is more than one gRPC message"};
  return exchange_->too_large();
}

std::optional<RequestError> GrpcReply::finish(Instant now) {
  if (status_ && status_ != "0")
    return RequestError{fmt::format("grpc {}", name_of_grpc_status(*status_)), error_text_};
  if (exchange_->status != 200) return RequestError{fmt::format("http {}", exchange_->status)};
  if (!status_) return RequestError{RequestError::kGarbage, "the reply has no grpc-status"};
  if (prefix_.size() < kPrefixBytes || promised_bytes() != message_bytes_)
    return RequestError{RequestError::kGarbage, "the reply is not one whole gRPC message"};
  return exchange_->reader->finish(now);
}

}  // namespace fullwarp::load
