#include "measure/active_device.hpp"

#include "device/cpu/host.hpp"
#include "device/gpu/build_info.hpp"
#include "device/gpu/device.hpp"
#include "device/gpu/stream.hpp"

namespace fullwarp::measure {

Device choose_device(std::optional<Device> asked) {
  if (!asked) return gpu::inventory().devices.empty() ? Device::cpu() : Device::cuda();
  if (asked->is_cuda()) static_cast<void>(gpu::properties(asked->index));
  return *asked;
}

ActiveDevice::ActiveDevice(Device device, int threads)
    : device_(choose_device(device)), threads_(threads > 0 ? threads : cpu::usable_cores()) {
#if FULLWARP_WITH_CUDA
  struct GpuState {
    explicit GpuState(int index) : scope(index) {}
    gpu::DeviceScope scope;
    gpu::OwnedStream stream = gpu::make_stream();
  };
  if (device.is_cuda()) {
    const auto state = std::make_shared<GpuState>(device.index);
    stream_ = state->stream.get();
    gpu_state_ = state;
  }
#endif
}

void ActiveDevice::synchronize() const {
  if constexpr (gpu::kBuiltWithCuda) {
    if (device_.is_cuda()) gpu::synchronize(stream_);
  }
}

}  // namespace fullwarp::measure
