#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "load/net/exchange.hpp"

namespace fullwarp::load {

enum class ReplyKind : std::uint8_t {
  /// The status says it all.
  anything,
  /// A JSON object of any size. Only its two ends are looked at, so that reading it costs next to nothing.
  json,
  /// The same, where tensors may follow the JSON.
  json_and_tensors,
  /// OpenAI's chat or completion, streamed or whole.
  completion,
};

[[nodiscard]] std::unique_ptr<ReplyReader> make_reader(ReplyKind kind);
[[nodiscard]] std::unique_ptr<ReplyReader> make_completion_reader();

/// Whether a whole JSON object reports an error.
[[nodiscard]] bool reports_error(std::string_view json);

/// The message in an error's JSON body, or else the body.
[[nodiscard]] std::string message_in(std::string_view body);

}  // namespace fullwarp::load
