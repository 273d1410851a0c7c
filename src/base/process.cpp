#include "base/process.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "base/supervisor.hpp"
#include "base/text.hpp"

namespace fullwarp {

std::optional<std::string> find_program(const std::string& name) {
  const auto runs = [](const std::string& path) {
    std::error_code unreadable;
    return ::access(path.c_str(), X_OK) == 0 && !std::filesystem::is_directory(path, unreadable);
  };
  if (name.find('/') != std::string::npos) return runs(name) ? std::optional(name) : std::nullopt;
  const char* folders = std::getenv("PATH");
  for (const std::string_view folder : split(folders == nullptr ? "" : folders, ':')) {
    if (std::string path = fmt::format("{}/{}", folder.empty() ? "." : folder, name); runs(path)) return path;
  }
  return std::nullopt;
}

std::optional<std::string> output_of(const std::vector<std::string>& command, Seconds limit) {
  std::string text;
  const Launch launch{.words = command, .timeout = limit, .on_output = [&](std::string_view bytes) {
                        keep_tail(text, bytes, kMiB);
                      }};
  return Supervisor().run(launch).failure ? std::nullopt : std::optional(text);
}

}  // namespace fullwarp
