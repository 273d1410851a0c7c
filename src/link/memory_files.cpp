#include "link/memory_files.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

namespace fullwarp::link {

namespace fs = std::filesystem;

std::vector<OpenMemoryFile> find_memory_files(std::string_view prefix) {
  const std::string start = std::string("/memfd:").append(prefix);
  std::vector<OpenMemoryFile> files;
  // Processes and their files come and go meanwhile.
  std::error_code gone;
  for (fs::directory_iterator process("/proc", gone), end; process != end; process.increment(gone)) {
    const std::string pid = process->path().filename();
    if (struct stat owner{}; pid.find_first_not_of("0123456789") != std::string::npos ||
                             ::stat(process->path().c_str(), &owner) != 0 || owner.st_uid != ::geteuid())
      continue;
    for (fs::directory_iterator file(process->path() / "fd", gone); file != end; file.increment(gone)) {
      const std::string target = fs::read_symlink(file->path(), gone);
      if (target.starts_with(start))
        files.push_back({std::stoi(pid), file->path(),
                         target.substr(start.size(), target.rfind(" (deleted)") - start.size())});
    }
  }
  return files;
}

}  // namespace fullwarp::link
