#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "fullwarp/link/channel.hpp"
#include "link/weights/protocol.hpp"

namespace fullwarp::link {

/// One version of a model, as a sharer passes it on.
struct WeightsCopy {
  WeightsReply description;
  CloseOnForkDescriptor manifest, memory;
};

[[nodiscard]] WeightsCopy copy_tensors(std::string_view name, std::span<const NamedTensor> tensors,
                                       Device device, Bytes bytes, Stream stream, const OnWait& on_wait);
[[nodiscard]] WeightsCopy copy_checkpoint(std::string_view name, const std::filesystem::path& path,
                                          Device device, const OnWait& on_wait);

}  // namespace fullwarp::link
