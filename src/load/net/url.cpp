#include "load/net/url.hpp"

#include <event2/http.h>
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <memory>
#include <new>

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

std::uint16_t default_port(const Url& url) { return url.tls ? 443 : 80; }

}  // namespace

std::string percent_encode(std::string_view name) { return encode_except(name, "-._~"); }

std::string percent_decode(std::string_view text) {
  std::size_t size = 0;
  const std::unique_ptr<char, decltype(&std::free)> decoded(
      ::evhttp_uridecode(std::string(text).c_str(), 0, &size), std::free);
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), size};
}

Url Url::parse(std::string_view text) {
  // People type spaces and non-ASCII letters without encoding them.
  std::string encoded = encode_except(trim(text), "-._~!$&'()*+,;=:@/?#%[]");
  const std::string scheme = to_lower(encoded.substr(0, encoded.find("://")));
  Url url;
  url.grpc = scheme == "grpc" || scheme == "grpcs";
  url.tls = scheme == "https" || scheme == "grpcs";
  if (!url.grpc && !url.tls && scheme != "http")
    throw InvalidInput("the URL must start with http://, https://, grpc:// or grpcs://");

  const std::size_t start = scheme.size() + std::string_view("://").size();
  const std::size_t end = std::min(encoded.find_first_of("/?#", start), encoded.size());
  // An unset $PORT leaves this, and the RFC would take the default port.
  const bool has_empty_port = encoded[end - 1] == ':';
  // libevent would refuse a raw @, [ or % in a password.
  if (const std::size_t at = encoded.rfind('@', end); at != std::string::npos) {
    url.credentials = percent_decode(encoded.substr(start, at - start));
    encoded.erase(start, at + 1 - start);
  }

  // Not Boost.URL, whose 1.81 takes the host of http://10.0.0.1.nip.io for 10.0.0.1.
  const std::unique_ptr<evhttp_uri, void (*)(evhttp_uri*)> uri(
      ::evhttp_uri_parse_with_flags(encoded.c_str(), EVHTTP_URI_NONCONFORMANT), ::evhttp_uri_free);
  if (const char* host = uri ? ::evhttp_uri_get_host(uri.get()) : nullptr) url.host = host;
  const int port = uri ? ::evhttp_uri_get_port(uri.get()) : 0;
  if (url.host.empty() || url.host.find('%') != std::string::npos || port == 0 || has_empty_port)
    throw InvalidInput(
        "the URL is not valid. Write it like http://localhost:8000, with a port from 1 to 65535. In a "
        "password, percent-encode / ? and #, as in %2F for /");
  if (url.host.starts_with('[')) url.host = url.host.substr(1, url.host.size() - 2);
  if (port < 0 && scheme == "grpc")
    throw InvalidInput("a grpc:// URL needs a port. Write it like grpc://localhost:8500");
  url.port = port < 0 ? default_port(url) : static_cast<std::uint16_t>(port);
  url.path = ::evhttp_uri_get_path(uri.get());
  if (const char* query = ::evhttp_uri_get_query(uri.get())) url.query = fmt::format("?{}", query);
  return url;
}

std::string Url::authority() const {
  const std::string name = host.find(':') == std::string::npos ? host : "[" + host + "]";
  return port == default_port(*this) && !grpc ? name : fmt::format("{}:{}", name, port);
}

std::string Url::shown() const {
  return fmt::format("{}{}://{}{}", grpc ? "grpc" : "http", tls ? "s" : "", authority(), path);
}

}  // namespace fullwarp::load
