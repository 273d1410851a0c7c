#include "core/toml.hpp"

#include <fmt/core.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cmath>

#include "core/names.hpp"
#include "core/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {

class Toml::Converter {
 public:
  Converter(std::string_view text, std::string source)
      : lines_(split(text, '\n')), source_(std::move(source)) {}

  // NOLINTNEXTLINE(misc-no-recursion): the parser bounds the depth.
  [[nodiscard]] Toml convert(const toml::node& node, const std::string& key) const {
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
  /// Columns count code points.
  [[nodiscard]] std::string as_typed(const toml::source_region& region) const {
    std::string_view rest = lines_.at(region.begin.line - 1);
    std::size_t bytes = 0;
    while (bytes < rest.size() && display_width(rest.substr(0, bytes + 1)) < region.begin.column) ++bytes;
    rest.remove_prefix(bytes);
    return std::string(rest.substr(0, rest.find_first_of(" \t\r,]}#")));
  }

  std::vector<std::string_view> lines_;
  std::string source_;
};

Toml Toml::parse(std::string bytes, const std::string& source) {
  std::string text = decode_text(std::move(bytes));
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  Toml root;
  try {
    root = Converter(text, source).convert(toml::parse(text), "");
  } catch (const toml::parse_error& error) {
    throw InvalidInput(fmt::format("{}:{}: it is not valid TOML: {}", source, error.source().begin.line,
                                   error.description()));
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
