#include "device/gpu/cuda_libraries.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "base/text.hpp"
#include "device/gpu/cublas_abi.hpp"
#include "device/gpu/library_errors.hpp"

namespace fullwarp::gpu {

std::vector<std::string> cuda_library_folders() {
  std::vector<std::string> folders{FULLWARP_CUDA_LIBRARY_DIR, "/usr/local/cuda/lib64"};
  if (const char* home = std::getenv("CUDA_HOME"))
    folders.insert(folders.begin(), std::string(home) + "/lib64");
  if (const char* more = std::getenv(kLibraryFoldersVariable)) {
    for (const std::string_view folder : split(more, ':')) {
      if (!folder.empty()) folders.emplace_back(folder);
    }
  }
  return folders;
}

SharedLibrary load_cuda_library(const std::string& file, std::string_view product) {
  try {
    return SharedLibrary(file, cuda_library_folders());
  } catch (const Unsupported& error) {
    throw MissingLibrary(
        fmt::format("{} cannot be loaded ({}). Add its folder to LD_LIBRARY_PATH", product, error.what()));
  }
}

void throw_cublas_error(int status, std::string_view description) {
  const std::string message = fmt::format("cuBLAS failed: {}", description);
  if (status == cublas::kAllocationFailed) throw OutOfMemory(message);
  if (status == cublas::kArchitectureMismatch || status == cublas::kNotSupported)
    throw CublasRefusal(message);
  throw DeviceError(message);
}

}  // namespace fullwarp::gpu
