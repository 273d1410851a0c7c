#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

namespace fullwarp::gpu {

/// Throws the typed error that fits `status`. `doing` completes "CUDA failed while ...".
void check(cudaError_t status, std::string_view doing);

/// Lets this thread make one-off set-up calls while a stream is being captured.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace fullwarp::gpu
