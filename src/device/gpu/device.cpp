#include "device/gpu/device.hpp"

#include <fmt/core.h>

#include <utility>

#include "fullwarp/core/error.hpp"

namespace fullwarp::gpu {

const Properties& properties(int device) {
  const Inventory& found = inventory();
  if (found.devices.empty()) throw Unsupported(fmt::format("no CUDA device: {}", found.why_empty));
  if (device < 0 || std::cmp_greater_equal(device, found.devices.size())) {
    throw Unsupported(fmt::format("there is no cuda:{}; the last visible device is cuda:{}", device,
                                  found.devices.size() - 1));
  }
  return found.devices[static_cast<std::size_t>(device)];
}

}  // namespace fullwarp::gpu
