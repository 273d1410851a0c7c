#include "base/json_string.hpp"

#include "base/json.hpp"

std::string fullwarp::json_string(const std::string& text) { return dump_json(nlohmann::json(text)); }
