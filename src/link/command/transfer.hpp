#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.hpp"
#include "fullwarp/link/channel.hpp"

// safetensors files through a channel, one message each.
namespace fullwarp::link {

struct SendOptions {
  std::string channel;
  std::vector<std::string> files;
  Device device;
  Delivery delivery = Delivery::broadcast;
  std::size_t readers = 1;
  /// For each wait.
  Timeout timeout;
};

/// Checks every file first. Returns once the receivers have stored them all, or else throws `PeerLost`.
void send_files(const SendOptions& options, const Progress& progress);

/// Writes 0.safetensors and so on until the channel closes. It replaces no file. Throws `PeerLost`.
void receive_files(const std::string& channel, const std::filesystem::path& folder, Timeout timeout,
                   const Progress& progress);

}  // namespace fullwarp::link
