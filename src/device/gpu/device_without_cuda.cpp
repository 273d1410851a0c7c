#include "device/gpu/device.hpp"

namespace fullwarp::gpu {

const Inventory& inventory() {
  static const Inventory none{
      .devices = {},
      .why_empty =
          "this fullwarp was built without CUDA. On a machine with a GPU, `make` finds or fetches a toolkit",
      .runtime_version = std::nullopt};
  return none;
}

}  // namespace fullwarp::gpu
