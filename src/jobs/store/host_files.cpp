#include "jobs/store/host_files.hpp"

#include <algorithm>
#include <map>

#include "device/cpu/host.hpp"

namespace fullwarp::jobs {

namespace fs = std::filesystem;

fs::path own_database(const fs::path& folder, const std::string& stem) {
  std::string host = cpu::host_name();
  std::ranges::replace(host, '/', '_');
  // Making a link is atomic on NFS too. Where there are no links, every host takes its own name.
  const fs::path first_host = folder / (stem + ".host");
  std::error_code ignored;
  fs::create_symlink(host, first_host, ignored);
  return folder /
         (fs::read_symlink(first_host, ignored) == host ? stem + ".sqlite" : stem + "-" + host + ".sqlite");
}

std::vector<fs::path> other_databases(const fs::path& folder, const std::string& stem) {
  const fs::path own = own_database(folder, stem);
  std::multimap<fs::file_time_type, fs::path, std::greater<>> by_time;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path != own && path.extension() == ".sqlite" &&
        (path.stem() == stem || path.stem().native().starts_with(stem + "-")))
      by_time.emplace(entry->last_write_time(error), path);
  }
  std::vector<fs::path> paths;
  paths.reserve(by_time.size());
  for (const auto& [time, path] : by_time) paths.push_back(path);
  return paths;
}

}  // namespace fullwarp::jobs
