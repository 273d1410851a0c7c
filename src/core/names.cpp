#include "core/names.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {

void refuse_name(std::string_view what, std::string_view text, std::span<const std::string> known) {
  throw InvalidInput(fmt::format("unknown {} {}. Choose from {}", what, quote(text), join(known, ", ")));
}

bool same_name(std::string_view typed, std::string_view name) {
  std::string normal = to_lower(trim(typed));
  std::ranges::replace(normal, '_', '-');
  return normal == name;
}

}  // namespace fullwarp
