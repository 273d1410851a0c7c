#include "link/gpu_uuid.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "device/gpu/device.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::link {

GpuUuid to_field(const std::string& uuid) {
  GpuUuid field{};
  uuid.copy(field.data(), field.size());
  return field;
}

std::string from_field(const GpuUuid& field) { return {field.begin(), std::ranges::find(field, '\0')}; }

Device device_with(const std::string& uuid, std::string_view what) {
  const gpu::Inventory& inventory = gpu::inventory();
  const auto found = std::ranges::find(inventory.devices, uuid, &gpu::Properties::uuid);
  if (found != inventory.devices.end())
    return Device::cuda(static_cast<int>(found - inventory.devices.begin()));
  throw Unsupported(
      fmt::format("{} is on {}, which this process cannot see: {}", what, printable(uuid),
                  inventory.devices.empty() ? inventory.why_empty : "add it to CUDA_VISIBLE_DEVICES"));
}

}  // namespace fullwarp::link
