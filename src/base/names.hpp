#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fullwarp {

/// One spelling of an enumerator. A value's first entry in a table is the one that we write.
template <class Value>
struct Named {
  std::string_view name;
  Value value;
};

[[noreturn]] void refuse_name(std::string_view what, std::string_view text,
                              std::span<const std::string> known);

/// The one that was probably meant. Empty if none is close.
[[nodiscard]] std::optional<std::string> closest_name(std::string_view typed,
                                                      std::span<const std::string> known);

/// " Did you mean NAME?", to follow a sentence; or nothing.
[[nodiscard]] std::string suggestion(std::string_view typed, std::span<const std::string> known);

/// Ignores case, surrounding space, and the difference between '-' and '_'.
[[nodiscard]] bool same_name(std::string_view typed, std::string_view name);

template <class Table, class Value>
[[nodiscard]] std::string name_in(const Table& table, const Value& value) {
  for (const auto& entry : table) {
    if (entry.value == value) return std::string(entry.name);
  }
  return {};
}

/// Throws `InvalidInput`, listing what would have been understood.
template <class Table>
[[nodiscard]] auto value_in(const Table& table, std::string_view what, std::string_view text) {
  // The proper spelling needs no allocation, which matters to a call from Python.
  for (const auto& entry : table) {
    if (text == entry.name) return entry.value;
  }
  std::vector<std::string> known;
  for (const auto& entry : table) {
    if (same_name(text, entry.name)) return entry.value;
    if (name_in(table, entry.value) == entry.name) known.emplace_back(entry.name);
  }
  refuse_name(what, text, known);
}

}  // namespace fullwarp
