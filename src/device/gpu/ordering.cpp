#include "device/gpu/ordering.hpp"

#include <thread>

#include "device/gpu/check.hpp"
#include "device/gpu/driver.hpp"
#include "device/gpu/tool_abi.hpp"

namespace fullwarp::gpu {

bool is_capturing(Stream stream) {
  // The default stream cannot be, and this is on the path of every allocation.
  if (stream == nullptr || stream == cudaStreamLegacy) return false;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  FULLWARP_DRIVER(cuStreamIsCapturing)(stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool is_idle(int device, Stream stream) {
  const ContextScope scope(device);
  const RelaxedCapture relaxed;
  const CUresult status = FULLWARP_DRIVER(cuStreamQuery)(stream);
  if (status != CUDA_ERROR_NOT_READY) check(status, "asking about a stream");
  return status == CUDA_SUCCESS;
}

OrderingEvent::OrderingEvent(int device) : device_(device) {
  const ContextScope scope(device_);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync), "making an event");
  event_.reset(event);
}

void OrderingEvent::place_after(Stream stream) {
  const ContextScope scope(device_);
  check(cudaEventRecord(event_.get(), stream), "recording an event");
}

void OrderingEvent::place_after_everything() {
  // cuda.h has it only from CUDA 12.5 on.
  static auto* const record = driver().find<abi::AbiTag, int(void*, void*)>("cuCtxRecordEvent");
  const ContextScope scope(device_);
  if (record == nullptr) {
    check(cudaDeviceSynchronize(), "waiting for the device");
    return;
  }
  CUcontext context = nullptr;
  check(FULLWARP_DRIVER(cuCtxGetCurrent)(&context), "finding the context");
  check(static_cast<CUresult>(record(context, event_.get())), "recording an event after the device's work");
}

void OrderingEvent::hold_back(Stream stream) const {
  const ContextScope scope(device_);
  check(cudaStreamWaitEvent(stream, event_.get()), "ordering a stream");
}

void OrderingEvent::wait() const {
  const RelaxedCapture relaxed;
  // Waking from the driver's sleep takes a few hundred microseconds, so a short wait is spun through.
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  while (std::chrono::steady_clock::now() < end &&
         FULLWARP_DRIVER(cuEventQuery)(event_.get()) == CUDA_ERROR_NOT_READY)
    std::this_thread::yield();
  check(cudaEventSynchronize(event_.get()), "waiting for a stream");
}

}  // namespace fullwarp::gpu
