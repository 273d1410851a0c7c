#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fullwarp::link {

/// A file from `memfd_create` that a process has open.
struct OpenMemoryFile {
  int pid = 0;
  /// In /proc. Opening it opens the same memory.
  std::string path;
  /// What follows the prefix in its name.
  std::string label;
};

/// Those of this user's processes. The kernel keeps this list, so it is right whoever has died.
[[nodiscard]] std::vector<OpenMemoryFile> find_memory_files(std::string_view prefix);

}  // namespace fullwarp::link
