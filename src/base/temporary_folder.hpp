#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/files.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {

/// Removed, with all that it holds, when this ends.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    const char* chosen = std::getenv("TMPDIR");
    const std::string parent = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
    std::string name = parent + "/fullwarp-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr)
      throw Error("cannot make a folder in " + parent + ". Set TMPDIR to one that is writable");
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  void put(const std::string& name, std::string_view bytes) const {
    make_folder((path_ / name).parent_path());
    File::create(path_ / name).write(bytes);
  }

 private:
  std::filesystem::path path_;
};

}  // namespace fullwarp
