#pragma once

#include <string_view>

// Files that the build embeds.
namespace fullwarp::report::assets {

[[nodiscard]] std::string_view style();
[[nodiscard]] std::string_view chart_script();
/// Chart.js, from its system package.
[[nodiscard]] std::string_view chart_library();

}  // namespace fullwarp::report::assets
