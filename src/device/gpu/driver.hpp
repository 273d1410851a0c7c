#pragma once

#include <cuda.h>

#include <string_view>

#include "device/gpu/shared_library.hpp"

/// The driver's function, found once. The name must be one that cuda.h does not redefine.
#define FULLWARP_DRIVER(name)                                                             \
  [] {                                                                                    \
    static auto* const found =                                                            \
        reinterpret_cast<decltype(&(name))>(::fullwarp::gpu::driver().address_of(#name)); \
    return found;                                                                         \
  }()

namespace fullwarp::gpu {

[[nodiscard]] const SharedLibrary& driver();

/// Throws the typed error that fits `status`. `doing` completes "CUDA failed while ...".
void check(CUresult status, std::string_view doing);

/// Makes a device current for this thread, with its context, which the driver's functions need.
class ContextScope {
 public:
  explicit ContextScope(int device);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  CUcontext previous_ = nullptr;
};

}  // namespace fullwarp::gpu
