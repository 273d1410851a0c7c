#pragma once

#include <functional>
#include <optional>
#include <string>

namespace fullwarp {

/// Why one piece of a sweep gave no figure, in the words of a record.
struct Failure {
  /// "oom", "unsupported" or "error"
  std::string status;
  std::string reason;
};

/// Runs `work`, and turns an `Error` or `std::bad_alloc` into a value, so that the sweep can go on.
[[nodiscard]] std::optional<Failure> attempt(const std::function<void()>& work);

}  // namespace fullwarp
