#pragma once

#include <string_view>

namespace fullwarp::verify {

/// The text of made-up-two-v100.jsonl.
[[nodiscard]] std::string_view two_v100_results();

}  // namespace fullwarp::verify
