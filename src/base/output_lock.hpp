#pragma once

#include <filesystem>

#include "base/descriptor.hpp"

namespace fullwarp {

/// Keeps every other fullwarp from writing a file. The lock is on a hidden file beside it, since the output
/// itself may not exist yet, and is replaced by renaming.
class OutputLock {
 public:
  /// Throws `InvalidInput` if another process holds it.
  explicit OutputLock(const std::filesystem::path& output);
  OutputLock(const OutputLock&) = delete;
  OutputLock& operator=(const OutputLock&) = delete;
  ~OutputLock();

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace fullwarp
