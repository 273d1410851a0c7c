#include "command/output_folder.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "base/calendar.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::command {
namespace {

std::filesystem::path new_folder_in(const std::string& parent) {
  make_folder(parent);
  const std::string base = parent + "/" + format_local_now("%Y-%m-%d_%H%M%S");
  for (int copy = 1;; ++copy) {
    const std::string folder = copy == 1 ? base : fmt::format("{}-{}", base, copy);
    std::error_code error;
    if (std::filesystem::create_directory(folder, error)) return folder;
    if (error && error != std::errc::file_exists)
      throw InvalidInput(fmt::format("cannot make {}: {}", quote(folder), error.message()));
  }
}

}  // namespace

OutputFolder::OutputFolder(const std::string& parent, const std::optional<std::string>& chosen)
    : path_(chosen ? std::filesystem::path(*chosen) : new_folder_in(parent)), is_removable_(!chosen) {}

OutputFolder::~OutputFolder() {
  if (is_removable_) ::rmdir(path_.c_str());
}

}  // namespace fullwarp::command
