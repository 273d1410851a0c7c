#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

// A heavy header: include it only in the .cpp files at the edge, never in another header.
// The parser and the writer take seconds to compile, so json.cpp holds them once, for `nlohmann::json` and
// `nlohmann::ordered_json`. Call these functions, and not `parse`, `accept` or `dump`.
namespace fullwarp {

/// Throws `InvalidInput` unless `text` is one JSON object with no repeated key, nested at most 64 deep.
template <class Json>
[[nodiscard]] Json parse_json_object(std::string_view text);

/// Any JSON value. Throws `Json::exception`.
template <class Json = nlohmann::json>
[[nodiscard]] Json parse_json(std::string_view text);

/// Any JSON value. For other text, the result `is_discarded()`.
template <class Json = nlohmann::json>
[[nodiscard]] Json try_parse_json(std::string_view text);

/// One line. Bytes that are not UTF-8, as a path may hold, become U+FFFD. With `strict`, they throw.
template <class Json>
[[nodiscard]] std::string dump_json(
    const Json& json, typename Json::error_handler_t bad_bytes = Json::error_handler_t::replace);

}  // namespace fullwarp
