#pragma once

#include <string>
#include <thread>

namespace fullwarp::load {

/// An HTTP server on loopback, for trying the client out. It runs no model: it answers TF Serving's,
/// KServe's and OpenAI's requests, and any other, with a fixed reply after 10 ms.
class DemoServer {
 public:
  /// Throws `Error` if it cannot listen.
  DemoServer();

  [[nodiscard]] const std::string& url() const { return url_; }

 private:
  std::string url_;
  std::jthread thread_;
};

}  // namespace fullwarp::load
