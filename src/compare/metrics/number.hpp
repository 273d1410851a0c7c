#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace fullwarp::compare {

/// A number as programs print it: "823.5", "823,5", "1,594.2", "1.594,2", "1 594", "1.2e3". A lone point is
/// always decimal. Throws `InvalidInput` for anything else, and for "1,594", which has two readings.
[[nodiscard]] double read_number(std::string_view text);

/// The longer number that `text[first, last)` is only a piece of, if there is one: "1,594.2" for "594.2".
/// A comma beside the piece ends the number if the caller says that it is a separator.
[[nodiscard]] std::optional<std::string> number_around(std::string_view text, std::size_t first,
                                                       std::size_t last, bool comma_separates_left,
                                                       bool comma_separates_right);

}  // namespace fullwarp::compare
