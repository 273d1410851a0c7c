#include "jobs/store/folders.hpp"

#include <fmt/core.h>

#include <cstdlib>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "fullwarp/core/error.hpp"

namespace fullwarp::jobs {
namespace {

namespace fs = std::filesystem;

fs::path folder_under(const char* variable, const char* in_home) {
  const char* chosen = std::getenv(variable);
  if (chosen != nullptr && *chosen != '\0') return fs::absolute(chosen) / "fullwarp";
  const char* home = std::getenv("HOME");
  if (home == nullptr || *home == '\0')
    throw InvalidInput(fmt::format("neither HOME nor {} is set", variable));
  return fs::absolute(home) / in_home / "fullwarp";
}

}  // namespace

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

fs::path cache_folder() { return folder_under("XDG_CACHE_HOME", ".cache"); }

fs::path state_folder() { return folder_under("XDG_STATE_HOME", ".local/state"); }

}  // namespace fullwarp::jobs
