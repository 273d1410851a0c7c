#pragma once

#include <optional>
#include <string_view>

namespace fullwarp {

/// Reads a finite number whose decimal mark is known: '.' or ','. The other mark, a space, an apostrophe or
/// an underscore may group thousands. Empty for any other text. `Real` is double or long double.
template <class Real = double>
[[nodiscard]] std::optional<Real> parse_number(std::string_view text, char decimal_mark);

}  // namespace fullwarp
