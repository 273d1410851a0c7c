#pragma once

#include <string_view>

namespace fullwarp::survey {

/// tests/golden/survey-schema-1.jsonl, which was measured on an H100.
[[nodiscard]] std::string_view h100_survey();

}  // namespace fullwarp::survey
