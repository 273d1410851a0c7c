#include "base/output_path.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <string>

namespace fullwarp {
namespace fs = std::filesystem;

fs::path link_target(const fs::path& path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  for (int links = 0; links < kMostLinks && fs::is_symlink(target, error); ++links)
    target = target.parent_path() / fs::read_symlink(target, error);
  target = fs::weakly_canonical(target, error);
  return error ? path : target;
}

std::optional<int> descriptor_named(const fs::path& path) {
  if (path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  if (path.parent_path() != "/dev/fd" && path.parent_path() != "/proc/self/fd") return std::nullopt;
  const std::string name = path.filename();
  int descriptor = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), descriptor);
  return error == std::errc() && end == name.data() + name.size() ? std::optional(descriptor) : std::nullopt;
}

bool is_a_stream(const fs::path& path) {
  std::error_code error;
  return descriptor_named(path) || (fs::exists(path, error) && !fs::is_regular_file(path, error));
}

bool holds_data(const fs::path& path) {
  if (path == "-" || is_a_stream(path)) return false;
  std::error_code missing;
  return fs::file_size(path, missing) > 0 && !missing;
}

bool is_standard_output(const fs::path& path) {
  if (path == "-") return true;
  struct stat named{};
  struct stat output{};
  return path != "/dev/null" && ::stat(path.c_str(), &named) == 0 && ::fstat(STDOUT_FILENO, &output) == 0 &&
         named.st_dev == output.st_dev && named.st_ino == output.st_ino;
}

}  // namespace fullwarp
