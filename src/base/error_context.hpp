#pragma once

#include <string>
#include <string_view>

#include "fullwarp/core/error.hpp"

namespace fullwarp {

/// Runs `work`, and puts `where` in front of any complaint about its input.
template <class Work>
auto with_context(std::string_view where, Work work) {
  try {
    return work();
  } catch (const InvalidInput& error) {
    throw InvalidInput(std::string(where) + ": " + error.what());
  }
}

}  // namespace fullwarp
