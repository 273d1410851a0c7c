#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace fullwarp::load {

struct Url {
  bool grpc = false, tls = false;
  /// An IPv6 address has no brackets here.
  std::string host;
  std::uint16_t port = 0;
  /// Each is as it goes on the wire, and may be empty. The query has its `?`.
  std::string path{}, query{};
  /// "user:password"
  std::optional<std::string> credentials{};

  /// Throws `InvalidInput`. Its message never holds a password.
  [[nodiscard]] static Url parse(std::string_view text);

  /// The value of the Host header.
  [[nodiscard]] std::string authority() const;
  /// Without the credentials and the query, where keys are passed.
  [[nodiscard]] std::string shown() const;
};

/// A name as one part of a path.
[[nodiscard]] std::string percent_encode(std::string_view name);
/// Text with a broken escape stays as it is.
[[nodiscard]] std::string percent_decode(std::string_view text);

}  // namespace fullwarp::load
