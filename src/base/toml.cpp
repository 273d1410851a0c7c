#include "base/toml.hpp"

#include <fmt/core.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cmath>

#include "base/names.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {
namespace {

constexpr int kDeepestToml = 32;

/// Just past the string or the comment that starts at `at`.
std::size_t end_of_quoted(std::string_view text, std::size_t at) {
  const char mark = text[at];
  if (mark == '#') return std::min(text.size(), text.find('\n', at));
  const std::string fence(text.compare(at, 3, std::string(3, mark)) == 0 ? 3 : 1, mark);
  for (at += fence.size(); at < text.size() && text.compare(at, fence.size(), fence) != 0; ++at) {
    if (mark == '"' && text[at] == '\\') ++at;
  }
  // A long string may end in quotes of its own.
  return std::min(text.size(), fence.size() == 1 ? at + 1 : text.find_first_not_of(mark, at));
}

/// toml++ bounds brackets but not the parts of a dotted key, and a long one would overflow its stack.
void refuse_deep_nesting(std::string_view text, const std::string& source) {
  int brackets = 0;
  int dots = 0;
  for (std::size_t at = 0; (at = text.find_first_of("\"'#.[]{}=,\n", at)) != std::string_view::npos;) {
    const char mark = text[at];
    if (mark == '"' || mark == '\'' || mark == '#') {
      at = end_of_quoted(text, at);
      continue;
    }
    dots = mark == '.' ? dots + 1 : 0;
    if (mark == '[' || mark == '{') ++brackets;
    if (mark == ']' || mark == '}') --brackets;
    if (std::max(dots, brackets) > kDeepestToml)
      throw InvalidInput(fmt::format("{}:{}: it is nested more than {} deep", source,
                                     std::ranges::count(text.substr(0, at), '\n') + 1, kDeepestToml));
    ++at;
  }
}

}  // namespace

class Toml::Converter {
 public:
  Converter(std::string_view text, std::string source)
      : lines_(split(text, '\n')), source_(std::move(source)) {}

  // NOLINTNEXTLINE(misc-no-recursion): the depth is bounded.
  [[nodiscard]] Toml convert(const toml::node& node, const std::string& key) {
    Toml value;
    value.key_ = key;
    value.where_ = fmt::format("{}:{}", source_, std::max(1U, node.source().begin.line));
    if (const toml::table* table = node.as_table()) {
      std::vector<std::pair<const toml::key*, const toml::node*>> entries;
      for (const auto& [name, child] : *table) entries.emplace_back(&name, &child);
      std::ranges::sort(entries, [](const auto& a, const auto& b) {
        return a.first->source().begin < b.first->source().begin;
      });
      for (const auto& [name, child] : entries)
        value.children_.push_back(convert(*child, std::string(name->str())));
    } else if (const toml::array* array = node.as_array()) {
      value.type_ = Type::list;
      for (const toml::node& child : *array) value.children_.push_back(convert(child, key));
    } else if (node.is_string()) {
      value.type_ = Type::text;
      value.text_ = node.value_or(std::string());
    } else {
      value.type_ = node.is_boolean() ? Type::flag : Type::text;
      if (node.is_number()) value.type_ = Type::number;
      value.number_ = node.value_or(0.0);
      value.text_ = as_typed(node.source());
    }
    return value;
  }

 private:
  /// Columns count code points. It goes on from the last value, or one long line would take quadratic time.
  [[nodiscard]] std::string as_typed(const toml::source_region& region) {
    if (region.begin.line != last_.line || region.begin < last_) {
      last_ = {region.begin.line, 1};
      rest_ = lines_.at(region.begin.line - 1);
    }
    for (; last_.column < region.begin.column && !rest_.empty(); ++last_.column) {
      rest_.remove_prefix(1);
      while (!rest_.empty() && is_continuation_byte(rest_.front())) rest_.remove_prefix(1);
    }
    return std::string(rest_.substr(0, rest_.find_first_of(" \t,]}#")));
  }

  toml::source_position last_{};
  std::string_view rest_;
  std::vector<std::string_view> lines_;
  std::string source_;
};

Toml Toml::parse(std::string bytes, const std::string& source) {
  const std::string text = require_text(std::move(bytes), source);
  refuse_deep_nesting(text, source);
  Toml root;
  try {
    root = Converter(text, source).convert(toml::parse(text), "");
  } catch (const toml::parse_error& error) {
    const std::vector<std::string_view> lines = split(text, '\n');
    const std::size_t line = std::clamp<std::size_t>(error.source().begin.line, 1, lines.size());
    throw InvalidInput(fmt::format("{}:{}: it is not valid TOML: {}{}", source, line, error.description(),
                                   pasting_hint(lines[line - 1])));
  }
  if (const Toml* version = root.find("version"); version != nullptr && version->text() != "1")
    version->refuse(
        fmt::format("is {}, and this fullwarp reads version 1 of the format", quote(version->text())));
  return root;
}

void Toml::refuse(std::string_view why) const {
  throw InvalidInput(
      fmt::format("{}: {} {}", where_, key_.empty() ? "the file" : "`" + printable(key_) + "`", why));
}

void Toml::require(Type type, std::string_view what) const {
  if (type_ != type) refuse(fmt::format("must be {}", what));
}

const std::string& Toml::text() const {
  if (type_ != Type::number) require(Type::text, "text");
  return text_;
}

double Toml::number() const {
  require(Type::number, "a number");
  if (!std::isfinite(number_) || number_ < 0) refuse("must be finite, and not negative");
  return number_;
}

bool Toml::flag() const {
  require(Type::flag, "true or false");
  return text_ == "true";
}

const std::vector<Toml>& Toml::members() const {
  require(Type::table, "a table");
  return children_;
}

const Toml* Toml::find(std::string_view key) const {
  const auto found = std::ranges::find(members(), key, &Toml::key_);
  return found == children_.end() ? nullptr : &*found;
}

const Toml& Toml::at(std::string_view key) const {
  const Toml* found = find(key);
  if (found == nullptr) refuse(fmt::format("lacks `{}`", key));
  return *found;
}

std::optional<std::string> Toml::text_at(std::string_view key) const {
  const Toml* found = find(key);
  return found == nullptr ? std::nullopt : std::optional(found->text());
}

std::vector<Toml> Toml::list_at(std::string_view key) const {
  const Toml* found = find(key);
  if (found == nullptr) return {};
  return found->type_ == Type::list ? found->children_ : std::vector{*found};
}

std::vector<std::string> Toml::texts_at(std::string_view key) const {
  std::vector<std::string> texts;
  for (const Toml& item : list_at(key)) texts.push_back(item.text());
  return texts;
}

void Toml::allow_only(std::initializer_list<std::string_view> keys) const {
  for (const Toml& member : members()) {
    if (std::ranges::find(keys, member.key_) != keys.end()) continue;
    const std::vector<std::string> known(keys.begin(), keys.end());
    member.refuse(
        fmt::format("is not a key here.{} These are: {}", suggestion(member.key_, known), join(known, ", ")));
  }
}

}  // namespace fullwarp
