#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <type_traits>

// A heavy header: include it only in the .cpp files at the edge, never in another header.
namespace fullwarp {

/// Throws `InvalidInput` unless `text` is one JSON object with no repeated key, nested at most 64 deep.
void check_json_object(std::string_view text, std::size_t most_keys);

template <class Json>
[[nodiscard]] Json parse_json_object(std::string_view text) {
  // An ordered object finds a key by walking its list, so reading a huge one would take quadratic time.
  check_json_object(text, std::is_same_v<Json, nlohmann::ordered_json> ? 1024 : SIZE_MAX);
  return Json::parse(text);
}

/// One line. Bytes that are not UTF-8, as a path may hold, become U+FFFD.
template <class Json>
[[nodiscard]] std::string dump_json(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace fullwarp
