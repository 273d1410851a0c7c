#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

// The structure of a bash command line. Nothing is expanded or run. Positions and words point into the text.
namespace fullwarp {

struct ShellPipeline;
using ShellList = std::vector<ShellPipeline>;

struct ShellCommand {
  /// A `branch` is an `if` or a `case`, a `test` is `[[ ]]`, and a `function` is its definition.
  enum class Kind : std::uint8_t { simple, group, subshell, branch, loop, function, test, arithmetic };

  Kind kind = Kind::simple;
  std::size_t begin = 0;
  /// As typed, with their quotes, and without redirections.
  std::vector<std::string_view> words{};
  bool has_redirection = false;
  /// What follows `if`, `while` and the like; what the command holds; and each `$( )` in its words.
  std::vector<ShellList> conditions{}, bodies{}, substitutions{};

  /// The words from the program's name on: without the `NAME=VALUE` before it.
  [[nodiscard]] std::span<const std::string_view> call() const;
  /// Without its folder. Empty if there is none.
  [[nodiscard]] std::string_view program() const;
};

struct ShellPipeline {
  /// `;` or a new line, `&&`, `||` and `&`.
  enum class Separator : std::uint8_t { sequence, on_success, on_failure, background };

  std::vector<ShellCommand> stages{};
  bool is_negated = false;
  /// The end of its last stage.
  std::size_t end = 0;
  /// What follows it, and where that ends.
  Separator separator = Separator::sequence;
  std::size_t separator_end = 0;
};

struct ShellSyntax {
  /// An `unknown` text has a syntax error, or a rare form such as `coproc`.
  enum class Status : std::uint8_t { complete, unfinished, unknown };

  Status status = Status::complete;
  /// Empty unless the text is complete.
  ShellList list{};
};

[[nodiscard]] ShellSyntax parse_shell(std::string_view text);

[[nodiscard]] inline bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

}  // namespace fullwarp
