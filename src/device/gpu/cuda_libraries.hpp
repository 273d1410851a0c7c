#pragma once

#include <string>
#include <string_view>

#include "device/gpu/shared_library.hpp"

namespace fullwarp::gpu {

/// Where toolkits keep their libraries.
[[nodiscard]] std::vector<std::string> cuda_library_folders();

/// Looks on the loader's path, and then where toolkits and wheels keep it. Throws `Unsupported`.
[[nodiscard]] SharedLibrary load_cuda_library(const std::string& file, std::string_view product);

/// Throws the typed error that fits a status of cuBLAS or cuBLASLt.
[[noreturn]] void throw_cublas_error(int status, std::string_view description);

}  // namespace fullwarp::gpu
