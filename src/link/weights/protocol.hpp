#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "link/deadline.hpp"
#include "link/gpu_uuid.hpp"
#include "link/local_socket.hpp"

// A sharer answers one request on each connection. It keeps no list of workers: the kernel frees the memory
// with its last holder.
namespace fullwarp::link {

inline constexpr SocketKind kWeightsSockets{"fullwarp-model", "model"};
inline constexpr std::uint64_t kWeightsVersion = 1;

struct WeightsRequest {
  /// A new version's sharer takes over the listening socket itself, so the name is never free.
  enum Purpose : std::uint8_t { kAttach, kTakeOver };

  std::uint64_t version = kWeightsVersion, purpose = kAttach;
};

/// It carries the descriptors of the manifest and of the memory; or that of the listening socket.
struct WeightsReply {
  std::uint64_t version = kWeightsVersion;
  std::uint64_t manifest_bytes = 0, memory_bytes = 0;
  GpuUuid gpu_uuid{};
};

struct WeightsAnswer {
  WeightsReply reply;
  std::vector<Descriptor> descriptors;
};

/// Empty if the name has no sharer, or that ends before it has answered. Throws `TimedOut`.
[[nodiscard]] std::optional<WeightsAnswer> ask_sharer(std::string_view name, WeightsRequest::Purpose purpose,
                                                      Deadline deadline, const OnWait& on_wait);

/// Every holder keeps the manifest's file open, and its name tells `list_weights` the rest.
[[nodiscard]] std::string manifest_file_name(std::string_view name, std::size_t bytes,
                                             const std::string& gpu_uuid);

}  // namespace fullwarp::link
