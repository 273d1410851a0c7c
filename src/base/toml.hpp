#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// A small front for toml++, whose header is slow to compile.
namespace fullwarp {

/// A value of a TOML file. Each reader throws `InvalidInput`, naming the file, the line and the key.
class Toml {  // NOLINT(misc-no-recursion): it is a tree, and so is its copy.
 public:
  /// `bytes` may have a byte order mark, and any line ends. The file must say `version = 1`, or nothing.
  [[nodiscard]] static Toml parse(std::string bytes, const std::string& source);

  /// Its key in its table.
  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] bool is_table() const { return type_ == Type::table; }
  [[nodiscard]] bool is_list() const { return type_ == Type::list; }

  /// A number counts as text too, as it was typed: 12.10 stays "12.10".
  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] bool flag() const;
  /// A table's values, in the file's order.
  [[nodiscard]] const std::vector<Toml>& members() const;

  /// Null if the table lacks the key.
  [[nodiscard]] const Toml* find(std::string_view key) const;
  [[nodiscard]] const Toml& at(std::string_view key) const;
  [[nodiscard]] std::optional<std::string> text_at(std::string_view key) const;
  /// Empty without the key. A lone value counts as a list of one.
  [[nodiscard]] std::vector<Toml> list_at(std::string_view key) const;
  [[nodiscard]] std::vector<std::string> texts_at(std::string_view key) const;

  /// A misspelt key would otherwise be ignored.
  void allow_only(std::initializer_list<std::string_view> keys) const;

  /// "file:line"
  [[nodiscard]] const std::string& where() const { return where_; }
  [[noreturn]] void refuse(std::string_view why) const;

 private:
  enum class Type : std::uint8_t { text, number, flag, list, table };
  class Converter;

  void require(Type type, std::string_view what) const;

  Type type_ = Type::table;
  std::string where_, key_, text_;
  double number_ = 0;
  std::vector<Toml> children_;
};

}  // namespace fullwarp
