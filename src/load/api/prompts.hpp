#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

namespace fullwarp::load {

/// Either plain text, or a conversation; and what its line says beside it.
struct Prompt {
  std::string text{};
  /// A JSON list, as OpenAI's `messages`.
  std::optional<std::string> messages{};
  std::optional<std::string> model{};
  /// The request's other fields, each with its value as JSON.
  std::vector<std::pair<std::string, std::string>> fields{};
  /// The endpoint that a line of a batch file names.
  std::optional<std::string> url{};
  /// The keys that describe a dataset's row, and are no part of a request.
  std::vector<std::string> labels{};
};

/// Calls `take` with each prompt of a JSON Lines file, or with each line if it `is_plain`. Throws
/// `InvalidInput`, naming `source` and the line.
void parse_prompts(std::string bytes, const std::string& source, bool is_plain,
                   const std::function<void(const Prompt&)>& take);

/// Common words, which most tokenisers take as one token each.
[[nodiscard]] Prompt random_prompt(std::int64_t words, std::mt19937_64& random);

}  // namespace fullwarp::load
