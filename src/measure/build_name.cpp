#include "measure/build_name.hpp"

#include "base/version.hpp"
#include "device/gpu/build_info.hpp"

namespace fullwarp::measure {

std::string build_name() {
  const std::string cuda = gpu::kBuiltWithCuda ? std::string("CUDA ") + kCudaVersion : "without CUDA";
  return std::string("fullwarp ") + kVersion + " (sources " + source_hash() + ", " + cuda + ")";
}

}  // namespace fullwarp::measure
