#pragma once

#include <string>
#include <string_view>

// Passwords, tokens and keys never reach what people share: records, reports and messages.
namespace fullwarp {

inline constexpr const char* kHidden = "[hidden]";

/// Any text, such as a command line or an error message, with `kHidden` in place of each secret.
[[nodiscard]] std::string hide_secrets(std::string_view text);

/// The same for one NAME=VALUE, whose value may hold spaces and quotes.
[[nodiscard]] std::string hide_secrets_in_variable(std::string_view variable);

/// From now on, the secrets in this text are also hidden where they come without their name, as in a
/// program's error output. Call these before any thread starts.
void remember_secrets(std::string_view text);
void remember_secrets_in_variable(std::string_view variable);

}  // namespace fullwarp
