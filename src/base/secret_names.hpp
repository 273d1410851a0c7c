#pragma once

#include <cstdint>
#include <string_view>

namespace fullwarp {

/// What the name of a variable, a flag, a header or a parameter says about its value.
enum class Secrecy : std::uint8_t {
  none,
  /// As `--key`, which may name a column: the value decides.
  possible,
  certain,
};

[[nodiscard]] Secrecy secrecy_of(std::string_view name);

/// Whether it is long, and mixes letters and digits as a generated key does.
[[nodiscard]] bool looks_generated(std::string_view value);

/// False for a switch, a path, or a reference such as $TOKEN, whatever the name says.
[[nodiscard]] bool is_secret_value(Secrecy secrecy, std::string_view value);

/// Whether the word is a token by its own form, as those of Hugging Face, OpenAI and GitHub are.
[[nodiscard]] bool has_token_prefix(std::string_view word);

}  // namespace fullwarp
