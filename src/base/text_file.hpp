#pragma once

#include <optional>
#include <string>
#include <string_view>

// Text files as editors save them, and as people paste them. Every reader of such a file starts here.
namespace fullwarp {

/// The same text as UTF-8, with "\n" for each line end and no byte order marks. UTF-16 needs its mark, and
/// may be cut short. Other bytes pass unchanged.
[[nodiscard]] std::string decode_text(std::string bytes);

/// `decode_text` for a file that must be text throughout. Throws `InvalidInput`, naming `source` and the
/// line.
[[nodiscard]] std::string require_text(std::string bytes, std::string_view source);

/// What follows a shell's prompt, such as "$ " or "(env) me@box:~$ ". Empty if the line starts with none.
[[nodiscard]] std::optional<std::string_view> after_prompt(std::string_view line);

/// Whether it opens or closes a block of code in Markdown.
[[nodiscard]] bool is_markdown_fence(std::string_view line);

/// Names what a web page or a word processor has put in place of plain syntax, such as "curly quotes".
[[nodiscard]] std::optional<std::string_view> typography_in(std::string_view line);

/// For a line that failed to parse: ". " and a sentence on the likely cause; or nothing.
[[nodiscard]] std::string pasting_hint(std::string_view line);

}  // namespace fullwarp
