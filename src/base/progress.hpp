#pragma once

#include <functional>
#include <string_view>

namespace fullwarp {

/// Told what a part is about to do. Parts never print; the command line does.
using Progress = std::function<void(std::string_view)>;

}  // namespace fullwarp
