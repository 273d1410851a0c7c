#include "jobs/local/injection.hpp"

#include <fmt/core.h>
#include <glob.h>
#include <sys/statvfs.h>

#include <cstdlib>

#include "base/failure.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/cuda_libraries.hpp"
#include "fullwarp/core/error.hpp"
#include "jobs/agent/shared/protocol.hpp"
#include "jobs/store/folders.hpp"

namespace fullwarp::jobs {
namespace {

namespace fs = std::filesystem;

constexpr const char* kInjectionVariable = "CUDA_INJECTION64_PATH";

fs::path unpack_into(const fs::path& folder) {
  make_folder(folder);
  if (struct statvfs mount{}; ::statvfs(folder.c_str(), &mount) == 0 && (mount.f_flag & ST_NOEXEC) != 0)
    throw Unsupported(fmt::format("{} is mounted noexec. Set XDG_CACHE_HOME to a folder that is not",
                                  quote(folder.native())));
  fs::path path = folder / fmt::format("agent-{}.so", digest(agent_library()));
  if (read_system_file(path) != agent_library()) write_file(path, agent_library());
  return path;
}

/// Toolkits, and the wheels of the Python on PATH and of the one that this command is installed in.
std::vector<std::string> cupti_folders() {
  std::vector<std::string> patterns;
  if constexpr (gpu::kBuiltWithCuda) patterns = gpu::cuda_library_folders();
  for (const std::string& folder : std::vector(patterns))
    patterns.push_back(folder + "/../extras/CUPTI/lib64");
  patterns.insert(patterns.end(), {"/usr/local/cuda*/lib64", "/usr/local/cuda*/extras/CUPTI/lib64"});
  std::error_code unreadable;
  for (const fs::path& program :
       {fs::path(find_program("python3").value_or("")), fs::read_symlink("/proc/self/exe", unreadable)}) {
    const fs::path prefix = program.parent_path().parent_path();
    if (!prefix.empty())
      patterns.insert(patterns.end(), {prefix / "lib/python3*/site-packages/nvidia/*/lib", prefix / "lib"});
  }
  std::vector<std::string> folders;
  for (const std::string& pattern : patterns) {
    glob_t matches{};
    ::glob((pattern + "/libcupti.so.1?").c_str(), 0, nullptr, &matches);
    for (std::size_t i = 0; i < matches.gl_pathc; ++i)
      folders.push_back(fs::path(matches.gl_pathv[i]).parent_path());
    ::globfree(&matches);
  }
  return folders;
}

}  // namespace

Variables injection_variables(const fs::path& spare_folder) {
  const char* taken = std::getenv(kInjectionVariable);
  if (taken != nullptr && *taken != '\0' && std::getenv(agent::kFolderVariable) == nullptr)
    throw Unsupported(fmt::format("{} already names another tool", kInjectionVariable));
  fs::path path;
  if (attempt([&] { path = unpack_into(cache_folder()); })) path = unpack_into(spare_folder);
  return {{kInjectionVariable, path}, {agent::kLibrariesVariable, join(cupti_folders(), ":")}};
}

}  // namespace fullwarp::jobs
