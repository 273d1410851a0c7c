#include "device/gpu/check.hpp"

#include <fmt/core.h>

#include "fullwarp/core/error.hpp"

namespace fullwarp::gpu {

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  // The runtime would otherwise report it again from some later call.
  static_cast<void>(cudaGetLastError());
  const std::string message = fmt::format("CUDA failed while {}: {} ({})", doing, cudaGetErrorString(status),
                                          cudaGetErrorName(status));
  switch (status) {
    case cudaErrorMemoryAllocation: throw OutOfMemory(message);
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      throw Unsupported(message +
                        ". This build has no code that the driver can load for this GPU: run `make` on this "
                        "machine, or upgrade the driver");
    default: throw DeviceError(message);
  }
}

}  // namespace fullwarp::gpu
