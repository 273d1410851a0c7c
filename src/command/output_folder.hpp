#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace fullwarp::command {

/// Where a command's files go: the folder that the user chose, or else a new one in `parent`, named by the
/// time of day. A new one is made at once, so that two commands that start in one second get one each, and is
/// removed if it stays empty.
class OutputFolder {
 public:
  explicit OutputFolder(const std::string& parent, const std::optional<std::string>& chosen = std::nullopt);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// For work that may outlive this command, and write only then.
  void keep() { is_removable_ = false; }

 private:
  std::filesystem::path path_;
  bool is_removable_;
};

inline constexpr const char* kLogsParent = "fullwarp-logs";

}  // namespace fullwarp::command
