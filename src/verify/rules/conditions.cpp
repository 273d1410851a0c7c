#include "verify/rules/conditions.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error_context.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "verify/machine.hpp"

namespace fullwarp::verify {
namespace {

/// No sign means equality.
constexpr auto kSigns = std::to_array<std::string_view>({"", "<", "<=", "=", "==", "!=", ">=", ">"});

/// "Tesla V100-SXM2" has the words V100 and SXM2.
std::string as_words(std::string_view text) {
  std::string words = fmt::format(" {} ", trim(text));
  bool in_brackets = false;
  for (char& letter : words) {
    in_brackets = letter == '[' || (in_brackets && letter != ']');
    if (!in_brackets && (letter == '-' || letter == '_' || letter == ',')) letter = ' ';
  }
  return words;
}

bool is_only_a_version(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789.") == std::string_view::npos &&
         version_parts(text).size() == split(text, '.').size();
}

}  // namespace

std::vector<long> version_parts(std::string_view text) {
  text = trim(text);
  // As in "v3.2" and "R580".
  if (text.starts_with('v') || text.starts_with('R')) text.remove_prefix(1);
  std::vector<long> parts;
  for (const std::string_view piece : split(text, '.')) {
    long part = 0;
    const auto [end, error] = std::from_chars(piece.data(), piece.data() + piece.size(), part);
    if (error != std::errc()) break;
    parts.push_back(part);
    if (end != piece.data() + piece.size()) break;
  }
  return parts;
}

Condition::Condition(std::string text) : text_(std::move(text)) {
  if (trim(text_).empty()) throw InvalidInput("the condition is empty");
  if (text_.find_first_of("<>=") == std::string::npos && !is_only_a_version(trim(text_))) return;
  for (const std::string_view piece : split(text_, ',')) {
    const std::string_view bound = trim(piece);
    const std::string_view sign = bound.substr(0, bound.find_first_not_of("<>=!"));
    const std::string_view version = trim(bound.substr(sign.size()));
    const bool known = std::ranges::count(kSigns, sign) > 0;
    if (!known || !is_only_a_version(version))
      throw InvalidInput(
          fmt::format(R"({} is not a condition. Write it like ">=12.4, <12.7")", quote(text_)));
    const bool unequal = sign == "!=";
    bounds_.push_back({unequal || sign.starts_with('<'), !unequal && (sign.empty() || sign.ends_with('=')),
                       unequal || sign.starts_with('>'), version_parts(version)});
  }
}

bool Condition::holds_for(std::string_view fact) const {
  const std::vector<long> all_parts = version_parts(fact);
  // "3090" is a word of a card's name.
  if (bounds_.empty() || (all_parts.empty() && is_only_a_version(trim(text_))))
    return ::fnmatch(("*" + as_words(text_) + "*").c_str(), as_words(fact).c_str(), FNM_CASEFOLD) == 0;
  return !all_parts.empty() && std::ranges::all_of(bounds_, [&](const Bound& bound) {
    std::vector<long> parts = all_parts;
    parts.resize(bound.parts.size());
    if (parts == bound.parts) return bound.equal;
    return parts < bound.parts ? bound.below : bound.above;
  });
}

Conditions Conditions::read(const Toml& table) {
  Conditions conditions;
  for (const Toml& entry : table.members()) {
    const std::string& text = entry.text();
    conditions.by_fact.emplace_back(usual_name(entry.key()),
                                    with_context(entry.where(), [&] { return Condition(text); }));
  }
  return conditions;
}

std::string fact_named(const std::string& name, const Toml& where) {
  constexpr std::string_view kFacts =
      "gpu capability memory_gib ecc link gpus system driver libcuda cuda gcc glibc cudnn torch torch-cuda "
      "triton";
  std::string usual = usual_name(name);
  const std::vector<std::string_view> facts = split(kFacts, ' ');
  if (std::ranges::count(facts, usual) > 0) return usual;
  where.refuse(fmt::format("{}is not a fact.{} These are: {}",
                           name == where.key() ? "" : "names " + quote(name) + ", which ",
                           suggestion(name, std::vector<std::string>(facts.begin(), facts.end())), kFacts));
}

Conditions Conditions::read_checked(const Toml& table) {
  for (const Toml& entry : table.members()) fact_named(entry.key(), entry);
  return read(table);
}

std::optional<bool> Conditions::hold_for(const Facts& facts) const {
  for (const auto& [name, condition] : by_fact) {
    const auto fact = facts.find(name);
    if (fact != facts.end() && !condition.holds_for(fact->second)) return false;
  }
  return unknown_in(facts).empty() ? std::optional(true) : std::nullopt;
}

std::vector<std::string> Conditions::unknown_in(const Facts& facts) const {
  std::vector<std::string> unknown;
  for (const auto& [name, condition] : by_fact) {
    if (!facts.contains(name)) unknown.push_back(name);
  }
  return unknown;
}

bool Conditions::mention_a_gpu() const {
  return std::ranges::any_of(by_fact, [](const auto& entry) {
    return std::ranges::count(split("capability gpu memory_gib link ecc", ' '), entry.first) > 0;
  });
}

}  // namespace fullwarp::verify
