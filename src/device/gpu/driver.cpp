#include "device/gpu/driver.hpp"

#include <fmt/core.h>

#include "device/gpu/check.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::gpu {

const SharedLibrary& driver() {
  static const SharedLibrary library("libcuda.so.1");
  return library;
}

void check(CUresult status, std::string_view doing) {
  if (status == CUDA_SUCCESS) return;
  const char* reason = "an unknown error";
  FULLWARP_DRIVER(cuGetErrorString)(status, &reason);
  const std::string message =
      fmt::format("CUDA failed while {}: {}", doing, reason == nullptr ? "an unknown error" : reason);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message);
  if (status == CUDA_ERROR_NOT_SUPPORTED) throw Unsupported(message);
  throw DeviceError(message);
}

ContextScope::ContextScope(int device) {
  FULLWARP_DRIVER(cuCtxGetCurrent)(&previous_);
  check(cudaSetDevice(device), "choosing the device");
}

ContextScope::~ContextScope() {
  // A thread that had none keeps ours: going back to "device 0" would make a context there.
  if (previous_ != nullptr) FULLWARP_DRIVER(cuCtxSetCurrent)(previous_);
}

}  // namespace fullwarp::gpu
