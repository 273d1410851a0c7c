#pragma once

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/error.hpp>
#include <cstdint>
#include <string>
#include <string_view>

// A heavy header, for .cpp files alone.
namespace fullwarp::load {

/// Beast's parser for one message, keeping nothing: a subclass takes the parts that it wants.
template <bool IsRequest>
class Http1Parser : public boost::beast::http::basic_parser<IsRequest> {
 public:
  using Code = boost::beast::error_code;
  using Text = boost::beast::string_view;

  Http1Parser() {
    this->eager(true);
    this->header_limit(256 * 1024);
    this->body_limit(UINT64_MAX);
  }

  /// Parses `held` and then `bytes`, up to the message's end, and leaves the rest in `held`.
  [[nodiscard]] Code feed(std::string_view bytes, std::string& held) {
    if (!held.empty()) bytes = held.append(bytes);
    Code code;
    while (!code && !bytes.empty() && !this->is_done())
      bytes.remove_prefix(this->put(boost::asio::const_buffer(bytes.data(), bytes.size()), code));
    held = std::string(bytes);
    // Beast puts no limit on the line that starts a chunk.
    constexpr std::size_t kLongestLine = 1024 * 1024;
    return code == boost::beast::http::error::need_more && held.size() < kLongestLine ? Code() : code;
  }

 protected:
  virtual void on_body(std::string_view /*bytes*/) {}

  void on_request_impl(boost::beast::http::verb, Text, Text, int, Code&) override {}
  void on_response_impl(int, Text, int, Code&) override {}
  void on_field_impl(boost::beast::http::field, Text, Text, Code&) override {}
  void on_header_impl(Code&) override {}

 private:
  void on_body_init_impl(const boost::optional<std::uint64_t>&, Code&) final {}
  void on_chunk_header_impl(std::uint64_t, Text, Code&) final {}
  void on_finish_impl(Code&) final {}

  std::size_t on_body_impl(Text body, Code&) final {
    on_body({body.data(), body.size()});
    return body.size();
  }

  std::size_t on_chunk_body_impl(std::uint64_t, Text body, Code& code) final {
    return on_body_impl(body, code);
  }
};

}  // namespace fullwarp::load
