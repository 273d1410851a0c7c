#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "load/net/url.hpp"

namespace fullwarp::load {

using Headers = std::vector<std::pair<std::string, std::string>>;

/// Text that makes a prompt a new one. Its length is fixed, so that the head can be prepared too.
using Tag = std::array<char, 8>;

/// A request as an API builds it, before the headers of its transport are added.
struct HttpRequest {
  std::string method = "POST";
  std::string path;
  Headers headers{};
  /// For gRPC, the protocol buffer alone.
  std::string body{};
  /// Where in the body a tag may go.
  std::optional<std::size_t> tag_at{};
};

/// A request, ready for the wire. Sending it copies none of the body.
struct Payload {
  /// The user's headers replace ours of the same name.
  Payload(HttpRequest message, const Url& url, const Headers& user_headers);

  [[nodiscard]] std::size_t size() const { return head.size() + body.size(); }

  /// What goes before the body: HTTP/1.1's header, or gRPC's length prefix.
  std::string head, tagged_head;
  /// HTTP/2's header, which each connection compresses in its own way.
  Headers fields;
  std::string body;
  std::optional<std::size_t> tag_at;
  bool expects_body = true;
};

/// From "Name: value". Throws `InvalidInput`, without repeating the value.
[[nodiscard]] Headers::value_type parse_header(std::string_view text);

[[nodiscard]] std::string base64(std::string_view bytes);

}  // namespace fullwarp::load
