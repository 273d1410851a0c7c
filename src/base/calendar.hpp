#pragma once

#include <string>

namespace fullwarp {

/// The present time, by a pattern of `strftime`. fmt/chrono.h would take seconds to compile in each unit.
[[nodiscard]] std::string format_utc_now(const char* pattern);
[[nodiscard]] std::string format_local_now(const char* pattern);

}  // namespace fullwarp
