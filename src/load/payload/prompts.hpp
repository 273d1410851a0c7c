#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <string>

namespace fullwarp::load {

/// Either plain text, or a conversation.
struct Prompt {
  std::string text{};
  /// A JSON list, as OpenAI's `messages`.
  std::optional<std::string> messages{};
  std::optional<std::int64_t> max_tokens{};
};

/// Calls `take` with each prompt of a JSON Lines file, or with each line if it `is_plain`. Throws
/// `InvalidInput`, naming `source` and the line.
void parse_prompts(std::string bytes, const std::string& source, bool is_plain,
                   const std::function<void(const Prompt&)>& take);

/// Common words, which most tokenisers take as one token each.
[[nodiscard]] Prompt random_prompt(std::int64_t words, std::mt19937_64& random);

}  // namespace fullwarp::load
