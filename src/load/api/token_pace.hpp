#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "load/net/exchange.hpp"

namespace fullwarp::load {

/// What was seen of one of a stream's `n` answers.
struct StreamedChoice {
  struct TokenChunk {
    Instant time;
    /// At least 1. No token spans two words, so the chunk holds at least so many tokens.
    std::uint32_t words = 1;
    /// The tokens so far, where the server counts them in every chunk; or else 0.
    std::uint32_t running_count = 0;
  };

  /// Those that held text, reasoning or part of a tool call.
  std::vector<TokenChunk> chunks;
  std::size_t text_bytes = 0;
  /// When its last chunk came, with text or without.
  Instant end;
  /// The first usage that came with its end, or after it.
  std::optional<std::int64_t> usage_at_end;
  /// It was cut at the limit on tokens, so no unseen token ended it.
  bool hit_limit = false;
};

struct StreamedReply {
  Instant sent;
  /// By their `index`.
  std::map<std::int64_t, StreamedChoice> choices;
  /// The usage: the tokens of all choices, and those of them that are reasoning which was never streamed.
  std::optional<std::int64_t> tokens;
  std::int64_t hidden_tokens = 0;
};

/// The tokens of all choices. Most servers count them in the last usage; llama.cpp gives each choice its own.
/// Empty where the usage is plainly that of fewer choices than came.
[[nodiscard]] std::optional<std::int64_t> total_tokens(const StreamedReply& reply);

/// The time from one token of an answer to the next. It is never below the truth, and at most a tenth above.
[[nodiscard]] TokenPace pace_of(const StreamedReply& reply);

}  // namespace fullwarp::load
