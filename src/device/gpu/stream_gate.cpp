#include "device/gpu/stream_gate.hpp"

#include <atomic>

#include "device/gpu/check.hpp"
#include "device/gpu/stream.hpp"
#include "device/gpu/timing_kernels.hpp"

namespace fullwarp::gpu {

StreamGate::StreamGate(std::chrono::nanoseconds limit) : limit_(limit) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, sizeof(GateFlags), cudaHostAllocMapped), "allocating pinned memory");
  flags_ = static_cast<GateFlags*>(memory);
}

StreamGate::~StreamGate() { cudaFreeHost(flags_); }

bool StreamGate::run_behind(Stream stream, const std::function<void()>& enqueue) {
  *flags_ = {};
  launch(gate_kernel(), 1, stream, flags_, static_cast<std::uint64_t>(limit_.count()));
  const auto open = [&] { std::atomic_ref(flags_->open).store(1); };
  try {
    enqueue();
  } catch (...) {
    open();
    cudaStreamSynchronize(stream);
    throw;
  }
  open();
  synchronize(stream);
  return std::atomic_ref(flags_->timed_out).load() == 0;
}

}  // namespace fullwarp::gpu
