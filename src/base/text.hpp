#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fullwarp {

[[nodiscard]] std::string_view trim(std::string_view text);
[[nodiscard]] std::string to_lower(std::string_view text);
[[nodiscard]] std::vector<std::string_view> split(std::string_view text, char separator);
[[nodiscard]] std::string join(std::span<const std::string> parts, std::string_view separator);
// These stand in for fmt::join, which takes seconds to compile in each unit.
[[nodiscard]] std::string join(std::span<const std::string_view> parts, std::string_view separator);
[[nodiscard]] std::string join(std::span<const std::int64_t> parts, std::string_view separator);

/// `name`, or "name (2)" and so on if that is taken. The result is added to `taken`.
[[nodiscard]] std::string unique_name(const std::string& name, std::set<std::string>& taken);

/// Appends `more`, and keeps no more than the last `most` bytes.
void keep_tail(std::string& tail, std::string_view more, std::size_t most);

/// The last lines that are not blank. A carriage return ends a line too, as in a progress bar.
[[nodiscard]] std::string last_lines(std::string_view text, std::size_t count);

/// Valid UTF-8 on one line that a terminal cannot act on: control characters are spelled as escapes.
[[nodiscard]] std::string printable(std::string_view text);

/// Someone's text for an error message: printable, cut if long, and in quotes.
[[nodiscard]] std::string quote(std::string_view text);

/// The words as one line that a shell reads back as the same words.
[[nodiscard]] std::string shell_line(std::span<const std::string> words);

[[nodiscard]] bool is_continuation_byte(char byte);

/// The columns that it takes on a terminal.
[[nodiscard]] std::size_t display_width(std::string_view text);

}  // namespace fullwarp
