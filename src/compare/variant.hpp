#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/process.hpp"

namespace fullwarp::compare {

/// One side of a comparison. The commands are for the shell; an empty one is not run.
struct Variant {
  std::string name{};
  std::string command{};
  Variables environment{};
  /// Before the first run of any variant; before each run of this one; after the last run of any.
  std::string setup{}, prepare{}, cleanup{};
};

struct Parameter {
  std::string name;
  std::vector<std::string> values;
};

/// "split=layer,tensor". A comma within a value is written `\,`. Throws `InvalidInput`.
[[nodiscard]] Parameter parse_parameter(std::string_view text);

/// "NAME=VALUE". Throws `InvalidInput`.
[[nodiscard]] Variables::value_type parse_variable(std::string_view text);

/// Replaces each `{name}` of `values`, once. Other braces, and the shell's `${name}`, stay as they are.
[[nodiscard]] std::string fill(std::string_view text, const Variables& values);

/// Every template with every combination of the parameters that it uses, under names of their own.
/// Throws `InvalidInput` for a parameter that none uses, and unless there are 2 to 256 variants.
[[nodiscard]] std::vector<Variant> expand(const std::vector<Variant>& templates,
                                          const std::vector<Parameter>& parameters);

}  // namespace fullwarp::compare
