#include "base/names.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>

#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {
namespace {

std::string normal_form(std::string_view name) {
  std::string normal = to_lower(trim(name));
  std::ranges::replace(normal, '_', '-');
  return normal;
}

/// Letters added, dropped, changed, or swapped with the next.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector edits(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      edits[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      edits[i][j] = std::min(
          {edits[i - 1][j] + 1, edits[i][j - 1] + 1, edits[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        edits[i][j] = std::min(edits[i][j], edits[i - 2][j - 2] + 1);
    }
  }
  return edits[a.size()][b.size()];
}

/// As "env" does "environment", "depends_on" "dependencies", and "gpu_memory" "memory".
bool shares_a_stem(std::string_view a, std::string_view b) {
  const auto start = static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  const std::size_t shorter = std::min(a.size(), b.size());
  return start >= 6 || (shorter >= 3 && start == shorter) ||
         (shorter >= 4 && (a.ends_with(b) || b.ends_with(a)));
}

}  // namespace

std::optional<std::string> closest_name(std::string_view typed, std::span<const std::string> known) {
  const auto bare = [](std::string_view name) {
    constexpr std::size_t kLongest = 64;
    return normal_form(name.substr(std::min(name.size(), name.find_first_not_of('-')), kLongest));
  };
  const std::string word = bare(typed);
  const std::size_t most_edits = word.size() == 2 ? 1 : word.size() / 3;
  std::optional<std::string> best;
  std::size_t fewest = SIZE_MAX;
  for (const std::string& name : known) {
    const std::size_t edits = edit_distance(word, bare(name));
    if (edits >= fewest || (edits > most_edits && !shares_a_stem(word, bare(name)))) continue;
    fewest = edits;
    best = name;
  }
  return best;
}

std::string suggestion(std::string_view typed, std::span<const std::string> known) {
  const std::optional<std::string> meant = closest_name(typed, known);
  return meant ? fmt::format(" Did you mean {}?", *meant) : "";
}

void refuse_name(std::string_view what, std::string_view text, std::span<const std::string> known) {
  throw InvalidInput(fmt::format("unknown {} {}.{} Choose from {}", what, quote(text),
                                 suggestion(text, known), join(known, ", ")));
}

bool same_name(std::string_view typed, std::string_view name) { return normal_form(typed) == name; }

}  // namespace fullwarp
