#include "load/net/url.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::load {
namespace {

std::string encode_except(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool plain = (byte < 128 && std::isalnum(byte) != 0) || kept.find(letter) != std::string_view::npos;
    encoded += plain ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

std::uint16_t usual_port(const Url& url) { return url.tls ? 443 : 80; }

void read_host_and_port(std::string_view authority, Url& url) {
  const bool bracketed = authority.starts_with('[');
  const std::size_t end = std::min(authority.find(bracketed ? ']' : ':'), authority.size());
  url.host = bracketed ? authority.substr(1, end - 1) : authority.substr(0, end);
  if (url.host.empty() || (bracketed && end == authority.size()) ||
      encode_except(url.host, "-._:%") != url.host)
    throw InvalidInput("the URL names no valid host. Write it like http://localhost:8000");

  const std::string_view port = authority.substr(bracketed ? end + 1 : end);
  url.port = usual_port(url);
  if (port.empty()) {
    if (url.grpc && !url.tls)
      throw InvalidInput("a grpc:// URL needs a port. Write it like grpc://localhost:8500");
    return;
  }
  const auto [stop, error] = std::from_chars(port.data() + 1, port.data() + port.size(), url.port);
  if (port.front() != ':' || error != std::errc() || stop != port.data() + port.size() || url.port == 0)
    throw InvalidInput("the URL's port is not a number from 1 to 65535");
}

}  // namespace

std::string percent_encode(std::string_view name) { return encode_except(name, "-._~"); }

std::string percent_decode(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = 0;
    const bool escape = text[i] == '%' && i + 2 < text.size() &&
                        std::from_chars(&text[i + 1], &text[i + 2] + 1, byte, 16).ptr == &text[i + 2] + 1;
    decoded += escape ? static_cast<char>(byte) : text[i];
    if (escape) i += 2;
  }
  return decoded;
}

Url Url::parse(std::string_view text) {
  text = trim(text);
  const std::size_t mark = text.find("://");
  const std::string scheme = mark == std::string_view::npos ? "" : to_lower(text.substr(0, mark));
  Url url;
  url.grpc = scheme == "grpc" || scheme == "grpcs";
  url.tls = scheme == "https" || scheme == "grpcs";
  if (!url.grpc && !url.tls && scheme != "http")
    throw InvalidInput("the URL must start with http://, https://, grpc:// or grpcs://");

  std::string_view rest = text.substr(mark + 3);
  rest = rest.substr(0, rest.find('#'));
  std::string_view authority = rest.substr(0, rest.find_first_of("/?"));
  rest.remove_prefix(authority.size());
  if (const std::size_t at = authority.rfind('@'); at != std::string_view::npos) {
    url.credentials = percent_decode(authority.substr(0, at));
    authority.remove_prefix(at + 1);
  }
  read_host_and_port(authority, url);

  constexpr std::string_view kLegalInTarget = "-._~!$&'()*+,;=:@/?%[]";
  const std::size_t question = std::min(rest.find('?'), rest.size());
  url.path = encode_except(rest.substr(0, question), kLegalInTarget);
  url.query = encode_except(rest.substr(question), kLegalInTarget);
  return url;
}

std::string Url::authority() const {
  const std::string name = host.find(':') == std::string::npos ? host : "[" + host + "]";
  return port == usual_port(*this) && !grpc ? name : fmt::format("{}:{}", name, port);
}

std::string Url::shown() const {
  return fmt::format("{}{}://{}{}", grpc ? "grpc" : "http", tls ? "s" : "", authority(), path);
}

}  // namespace fullwarp::load
