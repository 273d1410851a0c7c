#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/output_lock.hpp"

namespace fullwarp::command {

enum class OutputKind : std::uint8_t { results, html, markdown, csv, timeline, attention_output };

/// Throws `InvalidInput` if the file holds anything but fullwarp's own output of that kind.
void require_replaceable(const std::string& path, OutputKind kind);

/// Throws `InvalidInput` if the file holds anything that a dry run did not write.
void require_no_measurements(const std::string& path);

/// The right to write a file, from before the work until after it.
class OutputClaim {
 public:
  /// Throws `InvalidInput` if another fullwarp is writing the file, or if it may not be replaced.
  OutputClaim(const std::optional<std::string>& path, OutputKind kind);

 private:
  std::optional<OutputLock> lock_;
};

}  // namespace fullwarp::command
