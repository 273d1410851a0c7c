#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "load/net/message.hpp"
#include "load/payload/prompts.hpp"

namespace fullwarp::load {

enum class Endpoint : std::uint8_t { chat, completions, embeddings };

struct OpenAiOptions {
  std::optional<Endpoint> endpoint;
  bool no_stream = false;
  std::optional<std::int64_t> max_tokens;
  /// More fields for each request. A value that is not JSON is text; `null` takes a field of ours out.
  std::vector<std::pair<std::string, std::string>> parameters;
};

/// Words requests for an OpenAI-compatible server.
class OpenAi {
 public:
  /// `url_path` is the server's root, its `/v1`, or an endpoint. Throws `InvalidInput`.
  OpenAi(std::string_view url_path, OpenAiOptions options);

  [[nodiscard]] Endpoint endpoint() const { return endpoint_; }
  [[nodiscard]] Message models_request() const { return {"GET", base_ + "/models"}; }
  [[nodiscard]] static std::vector<std::string> read_models(std::string_view reply);

  [[nodiscard]] Message empty_request() const;
  /// Throws `InvalidInput`.
  [[nodiscard]] Message request(const std::optional<std::string>& model, const Prompt& prompt) const;

 private:
  OpenAiOptions options_;
  Endpoint endpoint_;
  std::string base_;
};

}  // namespace fullwarp::load
