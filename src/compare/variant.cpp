#include "compare/variant.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "base/secrets.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::compare {
namespace {

constexpr std::size_t kMostVariants = 256;

std::pair<std::string, std::string> name_and_value(std::string_view text, std::string_view example) {
  const std::size_t equals = text.find('=');
  const std::string_view name = text.substr(0, equals);
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  };
  if (equals == std::string_view::npos || name.empty() || !std::ranges::all_of(name, is_plain))
    throw InvalidInput(fmt::format("{} is not like {}", quote(text), example));
  return {std::string(name), std::string(text.substr(equals + 1))};
}

bool mentions(const std::string& text, const Parameter& parameter) {
  return fill(text, {{parameter.name, ""}}) != text;
}

bool uses(const Variant& variant, const Parameter& parameter) {
  std::vector<std::string> texts{variant.command, variant.setup, variant.prepare, variant.cleanup};
  for (const auto& [name, value] : variant.environment) texts.push_back(value);
  return std::ranges::any_of(texts, [&](const std::string& text) { return mentions(text, parameter); });
}

void refuse_too_many(std::size_t count) {
  if (count > kMostVariants)
    throw InvalidInput(fmt::format("that makes more than {} variants. Sweep fewer values", kMostVariants));
}

/// The last parameter changes fastest.
std::vector<Variables> combinations(const Variant& variant, const std::vector<Parameter>& parameters) {
  std::vector<Variables> all(1);
  for (const Parameter& parameter : parameters) {
    if (!uses(variant, parameter)) continue;
    refuse_too_many(all.size() * parameter.values.size());
    std::vector<Variables> longer;
    for (const Variables& start : all) {
      for (const std::string& value : parameter.values)
        longer.emplace_back(start).emplace_back(parameter.name, value);
    }
    all = std::move(longer);
  }
  return all;
}

/// A name shows every value that tells this variant from the others.
std::string name_for(const Variant& pattern, const Variables& values, bool is_only_template) {
  const std::string& text = pattern.name.empty() && !is_only_template ? pattern.command : pattern.name;
  std::vector<std::string> parts;
  if (!text.empty()) parts.push_back(fill(text, values));
  for (const auto& [name, value] : values) {
    if (!mentions(text, {name, {}})) parts.push_back(fmt::format("{}={}", name, value));
  }
  return parts.empty() ? pattern.command : join(parts, " ");
}

Variant instantiate(const Variant& pattern, const Variables& values, bool is_only_template) {
  Variant variant = pattern;
  variant.name = name_for(pattern, values, is_only_template);
  for (std::string* text : {&variant.command, &variant.setup, &variant.prepare, &variant.cleanup})
    *text = fill(*text, values);
  for (auto& [name, value] : variant.environment) value = fill(value, values);
  if (trim(variant.command).empty()) throw InvalidInput("a command is empty");
  return variant;
}

/// Only now that the parameters are filled in do all secrets stand beside their names.
void remember_secrets_of(const Variant& variant) {
  for (const std::string* text : {&variant.command, &variant.setup, &variant.prepare, &variant.cleanup})
    remember_secrets(*text);
  for (const auto& [name, value] : variant.environment)
    remember_secrets_in_variable(fmt::format("{}={}", name, value));
}

void check_parameters(const std::vector<Variant>& templates, const std::vector<Parameter>& parameters) {
  std::set<std::string> seen;
  for (const Parameter& parameter : parameters) {
    if (!seen.insert(parameter.name).second)
      throw InvalidInput(fmt::format("the parameter {} is given twice", quote(parameter.name)));
    if (std::ranges::none_of(templates, [&](const Variant& pattern) { return uses(pattern, parameter); })) {
      throw InvalidInput(
          fmt::format("nothing uses the parameter {0}. Write {{{0}}} in a command, or set a variable with "
                      "--env 'NAME={{{0}}}'",
                      parameter.name));
    }
  }
}

}  // namespace

Parameter parse_parameter(std::string_view text) {
  const auto [name, list] = name_and_value(text, "split=layer,tensor");
  Parameter parameter{name, {""}};
  for (std::size_t i = 0; i < list.size(); ++i) {
    if (list[i] == ',') {
      parameter.values.emplace_back();
    } else {
      parameter.values.back() += list.compare(i, 2, "\\,") == 0 ? list[++i] : list[i];
    }
  }
  for (std::string& value : parameter.values) value = std::string(trim(value));
  return parameter;
}

Variables::value_type parse_variable(std::string_view text) { return name_and_value(text, "NAME=VALUE"); }

std::string fill(std::string_view text, const Variables& values) {
  std::string filled;
  for (std::size_t at = 0; at < text.size();) {
    const bool opens = text[at] == '{' && (at == 0 || text[at - 1] != '$');
    const auto found = std::ranges::find_if(values, [&](const auto& entry) {
      return opens && text.substr(at + 1).starts_with(entry.first + "}");
    });
    if (found == values.end()) {
      filled += text[at++];
    } else {
      filled += found->second;
      at += found->first.size() + 2;
    }
  }
  return filled;
}

std::vector<Variant> expand(const std::vector<Variant>& templates, const std::vector<Parameter>& parameters) {
  check_parameters(templates, parameters);
  std::vector<Variant> variants;
  std::set<std::string> names;
  for (const Variant& pattern : templates) {
    for (const Variables& values : combinations(pattern, parameters)) {
      Variant& variant = variants.emplace_back(instantiate(pattern, values, templates.size() == 1));
      remember_secrets_of(variant);
      variant.name = unique_name(hide_secrets(variant.name), names);
    }
    refuse_too_many(variants.size());
  }
  if (variants.size() < 2)
    throw InvalidInput(
        "there is nothing to compare it with. Give two commands, or a --param with two values");
  return variants;
}

}  // namespace fullwarp::compare
