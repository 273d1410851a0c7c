#pragma once

#include <optional>
#include <string>

#include "base/output_lock.hpp"
#include "report/output_format.hpp"

namespace fullwarp::command {

extern const report::OutputFormat kResultsFormat, kHtmlFormat, kMarkdownFormat, kCsvFormat;

/// Throws `InvalidInput` if the file holds anything but fullwarp's own output in that format.
void require_replaceable(const std::string& path, const report::OutputFormat& format);

/// Throws `InvalidInput` if the file holds anything that a dry run did not write.
void require_no_measurements(const std::string& path);

/// Locks an output file from before the work until after it.
class ReservedOutput {
 public:
  /// Throws `InvalidInput` if another fullwarp is writing the file, or if it may not be replaced.
  ReservedOutput(const std::optional<std::string>& path, const report::OutputFormat& format);

 private:
  std::optional<OutputLock> lock_;
};

}  // namespace fullwarp::command
