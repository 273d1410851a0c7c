#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "fullwarp/core/device.hpp"
#include "link/fork.hpp"

// Memory that is written once, and then lives for as long as any process has its descriptor or a mapping.
namespace fullwarp::link {

/// Calls `fill` with the new memory, which is not mapped afterwards. `label` names a file on the CPU. Throws
/// `OutOfMemory`.
[[nodiscard]] CloseOnForkDescriptor make_sealed_memory(Device device, std::size_t bytes,
                                                       const std::string& label,
                                                       const std::function<void(std::byte*)>& fill);

/// Copy-on-write on the CPU, and read-only on a GPU.
[[nodiscard]] std::shared_ptr<std::byte> map_sealed_memory(Device device, const Descriptor& memory,
                                                           std::size_t bytes);

}  // namespace fullwarp::link
