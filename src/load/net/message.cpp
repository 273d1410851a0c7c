#include "load/net/message.hpp"

#include <fmt/core.h>
#include <openssl/evp.h>

#include <algorithm>
#include <cctype>
#include <cstdint>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::load {
namespace {

Headers merged(Headers ours, const Headers& users) {
  std::erase_if(ours, [&](const auto& own) {
    return std::ranges::any_of(
        users, [&](const auto& other) { return to_lower(other.first) == to_lower(own.first); });
  });
  ours.insert(ours.end(), users.begin(), users.end());
  return ours;
}

std::string http1_head(const HttpRequest& message, const Url& url, const Headers& headers,
                       std::size_t length) {
  std::string head = fmt::format("{} {}{} HTTP/1.1\r\n", message.method,
                                 message.path.empty() ? "/" : message.path, url.query);
  for (const auto& [name, value] : headers) head += fmt::format("{}: {}\r\n", name, value);
  if (length > 0 || (message.method != "GET" && message.method != "HEAD"))
    head += fmt::format("Content-Length: {}\r\n", length);
  return head + "\r\n";
}

Headers grpc_fields(const HttpRequest& message, const Url& url, const Headers& headers) {
  Headers fields{{":method", "POST"}, {":scheme", url.tls ? "https" : "http"}, {":path", message.path}};
  for (const auto& [name, value] : headers) {
    const std::string lower = to_lower(name);
    // Names with a colon must come first.
    const bool is_host = lower == "host";
    fields.emplace(is_host ? fields.begin() : fields.end(), is_host ? ":authority" : lower, value);
  }
  return fields;
}

std::string grpc_prefix(std::size_t length) {
  if (length > INT32_MAX) throw InvalidInput("a gRPC message cannot be over 2 GiB");
  std::string prefix(1, '\0');
  for (const int shift : {24, 16, 8, 0}) prefix += static_cast<char>(length >> shift);
  return prefix;
}

}  // namespace

Payload::Payload(HttpRequest message, const Url& url, const Headers& user_headers)
    : tag_at(message.tag_at), expects_body(message.method != "HEAD") {
  Headers ours{{"Host", url.authority()}, {"User-Agent", std::string("fullwarp/") + kVersion}};
  if (url.credentials) ours.emplace_back("Authorization", "Basic " + base64(*url.credentials));
  if (url.grpc) {
    ours.insert(ours.end(), {{"content-type", "application/grpc"}, {"te", "trailers"}});
    fields = grpc_fields(message, url, merged(ours, user_headers));
    head = grpc_prefix(message.body.size());
  } else {
    ours.insert(ours.end(), message.headers.begin(), message.headers.end());
    const Headers headers = merged(ours, user_headers);
    head = http1_head(message, url, headers, message.body.size());
    if (tag_at) tagged_head = http1_head(message, url, headers, message.body.size() + Tag().size());
  }
  body = std::move(message.body);
  body.shrink_to_fit();
}

Headers::value_type parse_header(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::string_view name = trim(text.substr(0, colon));
  const auto is_token = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("!#$%&'*+-.^_`|~").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (colon == std::string_view::npos || name.empty() || !std::ranges::all_of(name, is_token))
    throw InvalidInput("write a header as 'Name: value'");
  const std::string_view value = trim(text.substr(colon + 1));
  if (std::ranges::any_of(value,
                          [](unsigned char letter) { return std::iscntrl(letter) != 0 && letter != '\t'; }))
    throw InvalidInput(fmt::format("the value of {} holds a line break or another control character", name));
  if (to_lower(name) == "content-length" || to_lower(name) == "transfer-encoding")
    throw InvalidInput(fmt::format("{} follows from the payload, and cannot be set", name));
  return {std::string(name), std::string(value)};
}

std::string base64(std::string_view bytes) {
  if (bytes.size() > INT32_MAX / 2) throw InvalidInput("it is too large to send as base64");
  // With room for the zero that OpenSSL ends it with.
  std::string text(4 * ceil_div<std::size_t>(bytes.size(), 3) + 1, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size()));
  text.pop_back();
  return text;
}

}  // namespace fullwarp::load
